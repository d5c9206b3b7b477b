"""The demo, read back from all three sinks."""

from pathlib import Path

import numpy as np

import rankcast
from tests.support import jobs, tensorboard, wandb_log

DEMO = Path(__file__).parents[2] / "examples/autoencoder.py"


def test_the_demo_learns_fills_every_sink_and_leaves_a_fault_to_find(tmp_path):
    done = jobs.torchrun(tmp_path, DEMO.read_text(), 2, "runs/demo", "--steps", 40, "--variants")
    run_dir = tmp_path / "runs/demo"
    history, offline = rankcast.read(run_dir), wandb_log.log(run_dir)
    curve = [(point.step, point.value) for point in history.scalars("train/loss")]
    pictures = [(item.step, item.path.read_bytes()) for item in history.media("denoised")]

    assert "tensorboard --logdir runs/demo" in done.stdout
    assert curve[-1][1] < curve[0][1] / 2
    assert [step for step, _ in pictures] == [1, 2, 4, 8, 16, 32]
    assert offline.series("train/loss") == curve
    assert offline.media("denoised") == pictures
    with tensorboard.serve(run_dir) as server:
        assert server.wait(lambda: len(server.scalars("train/loss")) == len(curve) == 40)
        assert server.wait(lambda: server.images("denoised") == pictures)
        assert server.hparams()["lr"] == offline.config["lr"] == 3e-3

    assert "rankcast view runs\n" in done.stdout
    runs = {run.name: run for run in rankcast.read_runs(tmp_path / "runs")}
    faulty = runs.pop("demo-stretched")
    assert [run.outcome for run in runs.values()] == ["finished"] * 3
    assert len({run.summary["val/psnr"] for run in runs.values()}) == 3
    cause = faulty.alerts[0]
    assert (faulty.outcome, cause.kind, cause.ranks, cause.step) == ("failed", "nonfinite", [1], 24)
    [batch] = [np.load(it.path)["value"] for it in faulty.kept("batch") if (it.rank, it.step) == (1, 24)]
    assert np.isnan(batch).any(axis=(1, 2, 3)).nonzero()[0].tolist() == [5]
