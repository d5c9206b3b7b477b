"""From `rankcast.init` through a real daemon to each sink."""

import json

import pytest

import rankcast
from tests.support.jobs import cli, run_script, wait_for
from tests.support.tensorboard import Reader

POINTS = [(step, step) for step in range(5)]
RECORDED = "".join(f"loss {step}\n" for step in range(5))
TRAIN = """
    import sys, rankcast
    run = rankcast.init("run", sinks=sys.argv[1].split(","), config={"lr": 0.5})
    for step in range(5):
        assert run.scalar("loss", step, step)
    print("pending", run.close(timeout=float(sys.argv[2])).pending)
"""


def test_a_plug_in_the_console_and_wandb_online_get_the_run(tmp_path, plug_in, wandb_server):
    done = run_script(tmp_path, TRAIN, "recorder,console,wandb", 90)
    assert done.stdout.splitlines() == ["config  lr=0.5", *(f"step {s}  loss={s}" for s in range(5)), "pending 0"]
    assert (tmp_path / "recorded").read_text() == RECORDED and (tmp_path / "closed").exists()
    run = wandb_server.run
    assert (run.series("loss"), run.config, run.finished) == (POINTS, {"lr": 0.5}, True)
    assert done.stderr.startswith("rankcast: W&B run at") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("call", ["start", "close"])
def test_a_sink_that_hangs_holds_up_neither_training_nor_the_other_sinks(tmp_path, plug_in, call):
    (tmp_path / call).write_text("hang")
    try:
        done = run_script(tmp_path, TRAIN, "recorder,tensorboard", 4)
        wait_for((tmp_path / "hanging").exists)
        wait_for(
            lambda: (tmp_path / "run" / "tensorboard").exists() and Reader(tmp_path / "run").scalars("loss") == POINTS
        )
        assert "rankcast" in done.stderr and not (tmp_path / "closed").exists()
        assert (done.stdout == "pending 5\n") == (call == "start")
    finally:
        (tmp_path / call).unlink()
    wait_for((tmp_path / "closed").exists)
    assert (tmp_path / "recorded").read_text() == RECORDED


def test_a_sink_on_a_full_disk_is_told_of_and_catches_up(tmp_path, plug_in, capfd):
    def error():
        manifest = tmp_path / "run" / "run.json"
        return manifest.exists() and json.loads(manifest.read_text())["sinks"].get("recorder", {}).get("error")

    (tmp_path / "write").write_text("ENOSPC")
    with rankcast.init(tmp_path / "run", sinks=["recorder", "tensorboard"]) as run:
        for step in range(5):
            run.scalar("loss", step, step)
        assert "No space left" in wait_for(error)
        wait_for(lambda: (tmp_path / "run" / "tensorboard").exists() and Reader(run.dir).scalars("loss") == POINTS)
        (tmp_path / "write").unlink()
    assert (tmp_path / "recorded").read_text() == RECORDED and not error()
    failing, recovered = capfd.readouterr().err.splitlines()
    assert failing.startswith("rankcast: sink 'recorder' is failing") and "recovered" in recovered


def test_a_resume_is_one_curve_also_when_exported_afresh(tmp_path):
    for resume_step, steps in ((None, range(151)), (100, range(100, 120))):
        with rankcast.init(tmp_path / "run", resume_step=resume_step) as run:
            for step in steps:
                run.scalar("loss", step + (resume_step or 0), step)
    curve = [(step, step + 100 * (step >= 100)) for step in range(120)]
    assert Reader(run.dir).scalars("loss") == curve
    written = {path.name: path.read_bytes() for path in (run.dir / "tensorboard").iterdir()}
    cli("clean", run.dir, "--sink", "tensorboard", "--yes")
    assert not (run.dir / "tensorboard").exists()
    cli("export", run.dir, "--to", "tensorboard")
    assert {path.name: path.read_bytes() for path in (run.dir / "tensorboard").iterdir()} == written
