"""`torch.multiprocessing.spawn` catches Ctrl-C in its processes, which then exit with 0."""

import rankcast
from tests.support import jobs

SOURCE = """
    import signal, sys, torch.multiprocessing, rankcast

    kept = []

    def work(index):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        name = sys.argv[1 + index]
        run = rankcast.init(name, sinks=["files"])
        run.scalar("loss", 1.0, 0)
        if "kept" in name:
            kept.append(run)
        if "stopped" in name:
            signal.raise_signal(signal.SIGINT)
        if "exits" in name:
            sys.exit(0)

    torch.multiprocessing.start_processes(work, nprocs=len(sys.argv) - 1, start_method="fork")
"""


def test_ctrl_c_is_seen_whether_or_not_the_run_outlives_the_function(tmp_path):
    expected = {"stopped": "interrupted", "kept-stopped": "interrupted"}
    expected |= dict.fromkeys(["returns", "kept-returns", "exits"], "finished")
    jobs.run_script(tmp_path, SOURCE, *expected)
    assert {name: rankcast.read(tmp_path / name).outcome for name in expected} == expected
