"""Through each framework, rank 1 of two gets a NaN, then hangs until that is reported, then raises."""

import importlib.util
import sys

import pytest

import rankcast
from tests.support import cluster, jobs

FAULTS = """
    import os, time
    import torch

    OPTIONS = {"sinks": ["files"], "stall_timeout": 5}

    def spoil(loss, step):
        if os.environ["RANK"] == "0":
            return loss
        while step == 6 and not os.path.exists("go on"):
            time.sleep(0.5)
        if step == 8:
            raise ValueError("the sample has no label")
        return loss * float("nan") if step == 3 else loss
"""

SCRIPTS = {
    "lightning": """
    import lightning.pytorch as pl
    from rankcast.lightning import RankcastLogger
    from tests.system.adapters import lit

    class Model(lit.Model):
        def training_step(self, batch, index):
            loss = spoil((self(batch[0]) - batch[0]).square().mean(), index)
            self.log("loss", loss)
            return loss

    logger = RankcastLogger("run", **OPTIONS)
    trainer = pl.Trainer(**lit.QUIET, logger=logger, devices=2, strategy="ddp", enable_checkpointing=False)
    trainer.fit(Model(), lit.loader(40))
    """,
    "transformers": """
    import transformers
    from rankcast.transformers import RankcastCallback
    from tests.system.adapters import hugging

    class Trainer(transformers.Trainer):
        def compute_loss(self, *args, **kwargs):
            return spoil(super().compute_loss(*args, **kwargs), self.state.global_step)

    arguments = hugging.arguments("out", ddp_backend="gloo", max_steps=20)
    callbacks = [RankcastCallback("run", **OPTIONS)]
    Trainer(hugging.model(), arguments, train_dataset=hugging.DATA, callbacks=callbacks).train()
    """,
    "accelerate": """
    from accelerate import Accelerator
    from rankcast.accelerate import RankcastTracker

    accelerator = Accelerator(cpu=True, log_with=RankcastTracker("run", **OPTIONS))
    accelerator.init_trackers("demo")
    model = torch.nn.Linear(2, 1)
    model, optimiser = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for step in range(20):
        loss = spoil(model(torch.rand(4, 2)).square().mean(), step)
        accelerator.backward(loss)
        optimiser.step()
        accelerator.log({"loss": loss}, step=step)
    """,
}

# Only Lightning hands its loggers each rank's own loss. With the others, rank 0 logs a NaN that is not its fault.
NAMED_FOR_NAN = {"lightning": [1], "transformers": [], "accelerate": []}


@pytest.mark.timeout(330)
@pytest.mark.parametrize("framework", SCRIPTS)
def test_the_rank_at_fault_is_named(tmp_path, framework):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed")

    def alerts(kind):
        has_begun = (tmp_path / "run/events.jsonl").exists()
        return [alert for alert in rankcast.read(tmp_path / "run").alerts if alert.kind == kind] if has_begun else []

    def is_hang_reported():
        assert job.poll() is None, job.output.read_text()
        return alerts("nonfinite") and [alert for alert in alerts("stall") if alert.ranks == [1] and not alert.resolved]

    command = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command += [
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        jobs.write_script(tmp_path, FAULTS + SCRIPTS[framework]),
    ]
    with cluster.started(command, tmp_path / "output.txt") as job:
        (stall,) = jobs.wait_for(is_hang_reported, 200)
        (tmp_path / "go on").touch()
        assert job.wait(60) != 0
    jobs.wait_for(lambda: jobs.status(tmp_path / "run") is None)

    assert "spoil" in stall.detail
    assert alerts("nonfinite")[0].ranks == NAMED_FOR_NAN[framework]
    (crash,) = alerts("crash")
    assert crash.ranks == [1]
    assert "the sample has no label" in crash.detail
