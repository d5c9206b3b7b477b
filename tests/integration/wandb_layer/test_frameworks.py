"""Frameworks and launchers that call wandb by themselves."""

from pathlib import Path

import numpy as np
from PIL import Image

import rankcast

FILES = {"RANKCAST_SINKS": "files"}
ROOT = Path(__file__).parents[3]

FRAMEWORKS = f"""
import sys
sys.path.append({str(ROOT)!r})
import accelerate, lightning, torch, transformers, wandb
from lightning.pytorch.loggers import WandbLogger
from tests.system.adapters import hugging

class Model(lightning.LightningModule):
    def __init__(self, width=3):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(width, 1)

    def training_step(self, batch, index):
        self.log("count", 10.0 * index)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

model, logger = Model(), WandbLogger(project="p", name="lit", log_model=True)
logger.watch(model, log_freq=2)
trainer = lightning.Trainer(logger=logger, max_epochs=1, log_every_n_steps=2, enable_progress_bar=False)
trainer.fit(model, torch.utils.data.DataLoader(torch.ones(6, 3)))
logger.log_image("samples", [torch.rand(3, 8, 8)] * 2, caption=["a", "b"])
logger.log_text("texts", ["in", "out"], [["a", "b"]])
logger.experiment.unwatch(model)
wandb.finish()

arguments = hugging.arguments("out", report_to="wandb", run_name="bert")
trainer = transformers.Trainer(hugging.model(), arguments, train_dataset=hugging.DATA)
trainer.train()
print([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
wandb.finish()

accelerator = accelerate.Accelerator(log_with="wandb")
accelerator.init_trackers("p", {{"lr": 1}}, {{"wandb": {{"name": "fast"}}}})
accelerator.log({{"loss": torch.tensor(2.0, requires_grad=True) * 2}}, step=7)
accelerator.get_tracker("wandb").log_table("table", ["a"], [[1]], step=7)
accelerator.end_training()
"""
SYNCED = """
import numpy as np, tensorboardX, torch, wandb
from torch.utils.tensorboard import SummaryWriter
import rankcast.tensorboard

wandb.init(project="p", name="synced", sync_tensorboard=True, save_code=True)
writer = SummaryWriter("runs/own")
for step, value in ((100, 1.0), (200, 2.0), (200, 3.0), (300, 4.0)):
    writer.add_scalar("charts/return", value, step)
writer.add_scalar("slow", 5.0, 7, new_style=True)
writer.add_scalars("pair", {"a": 6.0}, 8)
writer.add_text("settings", "|a|b|")
writer.add_image("half", torch.full((3, 4, 4), 0.5), 9)
writer.add_histogram("spread", np.arange(100), 10)
writer.close()
tensorboardX.SummaryWriter("runs/own/val").add_scalar("slow", 8.0, 11)
with rankcast.tensorboard.SummaryWriter("runs/ours") as ours:
    ours.add_scalar("ours", 9.0, 12)
wandb.log({"direct": wandb.summary["charts/return"], "tensor": wandb.Image(torch.ones(2, 1, 4, 4).bfloat16())})
wandb.finish()
SummaryWriter("runs/later").add_scalar("later", 1, 1)
"""
RANKS = """
import time, torch.distributed as dist, wandb
dist.init_process_group("gloo")
rank = dist.get_rank()

run = wandb.init(project="p", name="shared")
dist.barrier()
for step in range(4):
    wandb.log({"folded": rank + step, "loss": float("nan") if (rank, step) == (1, 2) else 1.0}, step=step)
wandb.log({"table": wandb.Table(["rank"], [[rank]])}, step=4, commit=True)
for count in range(3):
    for _ in range(rank):
        wandb.log({"extra": count})
    wandb.log({"counted": 10 * rank + count, "word": f"rank {rank}"})
wandb.finish()
print(run.id, flush=True)

if rank == 1:
    wandb.init(project="p", name="lone")
    wandb.log({"loss": 5}, step=0)
    wandb.finish()
wandb.init(project="nameless")
wandb.log({"rank": rank}, step=0)
wandb.finish()
dist.barrier()
"""
AGAIN = """
import os, subprocess, sys, wandb
from wandb.sdk.data_types.base_types.wb_value import WBValue
from wandb.util import json_dumps_safer

class Logger:
    def __del__(self, finish=wandb.finish):
        finish(exit_code=0)

def main():
    if sys.argv[1:]:
        return print(wandb.__name__, isinstance(wandb.Html(""), WBValue), json_dumps_safer({"a": (1,)}))
    subprocess.run([sys.executable, os.path.abspath(sys.argv[0]), "child"], check=True)
    wandb.init(project="p", name="again")
    wandb.log({"word": "last"}, step=1)
    return 3

logger = Logger()
sys.exit(main())
"""


def curve(history, key):
    return [(point.step, point.value) for point in history.scalars(key)]


def test_lightning_transformers_and_accelerate(unedited, tmp_path):
    done = unedited(FRAMEWORKS, env=FILES | {"WANDB_PROJECT": "p", "HF_HUB_OFFLINE": "1"})
    lit, bert, fast = (rankcast.read(tmp_path / "runs/p" / name) for name in ("lit", "bert", "fast"))
    assert curve(lit, "count") == [(0, 10), (1, 30), (2, 50)]
    assert curve(lit, "trainer/global_step")[:3] == [(0, 1), (1, 3), (2, 5)]
    assert (lit.config, lit._about.x_of("count")) == ({"width": 3}, "trainer/global_step")
    assert lit.tables("texts")[0].rows == [["a", "b"]] and lit.media("samples")
    assert lit.scalars("gradients/layer.weight") and ".ckpt" in lit.texts("artifacts")[0].text
    assert str(bert.curve("train/loss").values.tolist()) in done.stdout
    assert bert.curve("train/global_step").values.tolist() == [1, 2, 3, 4, 4]
    assert bert.config["hidden_size"] == 8 and bert.config["model/num_parameters"] and bert.summary["train_runtime"]
    assert (fast.config, curve(fast, "loss"), fast.tables("table")[0].step) == ({"lr": 1}, [(7, 4)], 7)
    for history in (lit, bert, fast):
        assert (history.outcome, history.counts["rejected"], history.counts["failed"]) == ("finished", 0, 0)


def test_a_script_that_starts_itself_again_keeps_the_name_and_its_exit_code_counts(unedited, tmp_path):
    done = unedited(AGAIN, env=FILES, check=False)
    assert (done.returncode, done.stdout) == (3, 'rankcast.wandb True {"a": [1]}\n')
    assert "Exception ignored" not in done.stderr
    history = rankcast.read(tmp_path / "runs/p/again")
    assert (history.outcome, history.summary["word"]) == ("failed", "last")


def test_sync_tensorboard_logs_at_the_writers_steps_in_the_one_run(unedited, tmp_path):
    unedited(SYNCED, env=FILES)
    (history,) = rankcast.read_runs(tmp_path)
    assert curve(history, "charts/return") == [(100, 1), (200, 2), (200, 3), (300, 4)]
    others = {"slow": (7, 5), "pair_a/pair": (8, 6), "val/slow": (11, 8), "ours": (12, 9), "direct": (0, 4)}
    assert {key: curve(history, key) for key in others} == {key: [point] for key, point in others.items()}
    assert set(history.keys()) - set(others) == {"charts/return", "settings", "half", "spread", "tensor"}
    assert (history.texts("settings")[0].text, sum(history.histograms("spread")[0].counts)) == ("|a|b|", 100)
    assert np.unique(Image.open(history.media("half")[0].path)).tolist() == [127]
    assert list((tmp_path / "runs/own").glob("events.out.tfevents.*"))


def test_under_torchrun_ranks_share_a_run_by_name_and_a_lone_rank_has_its_own(unedited, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    launcher += ["--local-addr=127.0.0.1", "--nproc-per-node=2", "-m", "rankcast.wandb"]
    done = unedited(RANKS, env=FILES, before=launcher)
    assert len(set(done.stdout.split())) == 1
    assert sorted(path.name for path in (tmp_path / "runs/p").iterdir()) == ["lone", "shared"]
    shared, lone = (rankcast.read(tmp_path / "runs/p" / name) for name in ("shared", "lone"))
    assert curve(shared, "folded") == [(step, step + 0.5) for step in range(4)]
    assert shared.tables("table")[0].rows == [[0], [1]]
    assert curve(shared, "counted") == [(5, 0), (6, 1), (7, 2)]
    assert [(it.step, it.text) for it in shared.texts("word")] == [(step, "rank 0") for step in (5, 6, 7)]
    assert curve(shared, "extra") == [(5, 0), (7, 1), (9, 2)]
    assert [(alert.kind, alert.ranks, alert.step) for alert in shared.alerts] == [("nonfinite", [1], 2)]
    assert (curve(lone, "loss"), lone.outcome, lone.alerts) == ([(0, 5)], "finished", [])
    assert "has not joined" not in done.stderr
    assert sorted(it.summary["rank"] for it in rankcast.read_runs(tmp_path / "runs/nameless")) == [0, 1]
