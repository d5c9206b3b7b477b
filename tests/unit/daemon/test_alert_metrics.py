from rankcast_daemon.app.alert_metrics import alert_metrics
from tests.support.alerts import alert


def launch(number, outcome, *lines):
    entries = [{k: v for k, v in line["alert"].items() if k != "detail"} | {"time": line["time"]} for line in lines]
    return {"number": number, "outcome": outcome} | ({"alerts": entries} if entries else {})


def series(**runs):
    return {(it.name, *it.labels.values()): it.value for family in alert_metrics(runs) for it in family.samples}


def test_a_new_launch_closes_the_alerts_of_one_that_has_ended():
    crashed = launch(1, "failed", alert(kind="crash"))
    going_on = launch(2, "running", alert(1, ranks=[3]), alert(2, resolved=True))
    assert series(healthy=[launch(1, "running")], unet=[crashed, going_on, launch(3, "finished")]) == {
        ("rankcast_alerts", "unet", "crash", "error"): 1,
        ("rankcast_alerts", "unet", "nonfinite", "error"): 2,
        ("rankcast_alerts_open", "unet", "crash", "error"): 0,
        ("rankcast_alerts_open", "unet", "nonfinite", "error"): 1,
        ("rankcast_rank_at_fault", "unet", "nonfinite", "3"): 1,
    }


def test_few_ranks_are_named_and_the_first_cause_is_among_them():
    lines = alert(1, kind="stall", ranks=list(range(1024)), time=9.0), alert(2, ranks=[612], time=5.0)
    named = [name[2:] for name in series(unet=[launch(1, "failed", *lines)]) if name[0] == "rankcast_rank_at_fault"]
    assert len(named) == 16 and named[0] == ("nonfinite", "612")
