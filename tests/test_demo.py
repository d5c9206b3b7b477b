"""The demo, read back from all three sinks."""

from pathlib import Path

import rankcast
from tests.support import jobs, tensorboard, wandb_log

DEMO = Path(__file__).parent.parent / "examples/autoencoder.py"


def test_the_demo_learns_and_every_sink_has_the_same_curve_and_picture(tmp_path):
    done = jobs.torchrun(tmp_path, DEMO.read_text(), 2, "run", "--steps", 40)
    run_dir = tmp_path / "run"
    history, offline = rankcast.read(run_dir), wandb_log.log(run_dir)
    curve = [(point.step, point.value) for point in history.scalars("train/loss")]
    pictures = [(item.step, item.path.read_bytes()) for item in history.media("denoised")]

    assert "tensorboard --logdir run" in done.stdout
    assert curve[-1][1] < curve[0][1] / 2
    assert [step for step, _ in pictures] == [1, 2, 4, 8, 16, 32]
    assert offline.series("train/loss") == curve
    assert offline.media("denoised") == pictures
    with tensorboard.serve(run_dir) as server:
        assert server.wait(lambda: len(server.scalars("train/loss")) == len(curve) == 40)
        assert server.wait(lambda: server.images("denoised") == pictures)
        assert server.hparams()["lr"] == offline.config["lr"] == 3e-3
