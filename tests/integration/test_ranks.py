"""Several ranks, under the real torchrun or as plain streams."""

import json

import numpy as np
import pytest
from PIL import Image

import rankcast
from tests.support import jobs, tensorboard, wandb_log

FOUR_RANKS = """
    import json, torch, torch.distributed as dist, rankcast

    dist.init_process_group("gloo")
    run = rankcast.init("run", sinks=["tensorboard", "wandb"], config={"rank": dist.get_rank()})
    rank, means = run.rank, []
    torch.manual_seed(rank)
    for step in range(30):
        loss = torch.rand((), dtype=torch.float64)
        run.scalar("loss", loss, step)
        if rank == 0:
            run.scalar("first", 1.0, step)
        if rank == 3:
            run.scalar("last_stage", 2.0, step)
        dist.all_reduce(loss)
        means.append(loss.item() / 4)
    tiles = torch.stack([torch.full((3, 8, 8), 10 * (2 * rank + index + 1), dtype=torch.uint8) for index in (0, 1)])
    run.images("all", tiles, 0, ranks="all")
    run.images("few", tiles, 0, ranks="all", max_images=3)
    run.histogram("pooled", torch.full((5,), float(rank)), 0, ranks="all")
    run.text("joined", f"from {rank}", 0, ranks=[1, 2])
    assert run.close().pending == 0
    if rank == 0:
        print(json.dumps(means))
    dist.destroy_process_group()
"""


def tiles(item):
    return np.asarray(Image.open(item.path).convert("L"))[5, 5::10].tolist()


def test_four_ranks_under_torchrun_make_one_run_with_exact_means(tmp_path, spool):
    means = json.loads(jobs.torchrun(tmp_path, FOUR_RANKS, 4).stdout)
    history = rankcast.read(tmp_path / "run")

    assert [point.value for point in history.scalars("loss")] == pytest.approx(means, rel=1e-14)
    assert {point.ranks for point in history.scalars("loss")} == {4}
    for key, value in (("first", 1), ("last_stage", 2)):
        assert [(point.value, point.ranks) for point in history.scalars(key)] == [(value, 1)] * 30
    assert [tiles(item) for item in history.media("all")] == [[10, 20, 30, 40, 50, 60, 70, 80]]
    assert [tiles(item) for item in history.media("few")] == [[10, 30, 50]]
    (pooled,) = history.histograms("pooled")
    assert [count for count in pooled.counts if count] == [5] * 4
    (joined,) = history.texts("joined")
    assert joined.text.index("from 1") < joined.text.index("from 2")
    assert history.config == {"rank": 0}

    (launch,) = json.loads((tmp_path / "run/run.json").read_text())["launches"]
    assert (launch["ranks"], launch["status"], history.counts["late"]) == ([0, 1, 2, 3], "closed", 0)
    assert [value for _, value in tensorboard.Reader(tmp_path / "run").scalars("loss")] == pytest.approx(means)
    assert [value for _, value in wandb_log.log(tmp_path / "run").series("loss")] == pytest.approx(means)
    jobs.wait_for(lambda: not list(spool.iterdir()))


def test_a_rank_outside_ranks_never_touches_the_value(tmp_path):
    class Untouchable:
        def __getattribute__(self, name):
            raise AssertionError(name)

    runs = [rankcast.init(tmp_path, sinks=["files"], rank=rank, world_size=2, strict=True) for rank in (0, 1)]
    value, other = Untouchable(), runs[1]
    results = [other.images("x", value, 0), other.scalar("x", value, 0, ranks=[0]), other.scalars(value, 0, ranks=0)]
    results.append(other.images("x", value, 0, ranks="all", max_images=1))
    assert not any(results)
    assert [run.close().accepted for run in runs] == [0, 0]


def test_flush_writes_a_waiting_point_before_its_timeout_and_the_absent_rank_corrects_it(tmp_path):
    runs = [rankcast.init(tmp_path, sinks=["files"], rank=rank, world_size=2) for rank in (0, 1)]
    for run in runs:
        run.scalar("x", 0.0, 0)
    runs[0].flush()
    runs[0].scalar("x", 1.0, 1)
    assert runs[0].flush(timeout=6).pending == 0
    assert [(point.value, point.ranks) for point in rankcast.read(tmp_path).scalars("x")] == [(0, 2), (1, 1)]
    runs[1].scalar("x", 3.0, 1)
    assert [run.close().pending for run in runs] == [0, 0]
    assert [(point.value, point.ranks) for point in rankcast.read(tmp_path).scalars("x")] == [(0, 2), (2, 2)]


def test_a_run_without_rank_zero_says_that_it_may_be_split(tmp_path, capfd):
    with rankcast.init(tmp_path, sinks=["files"], rank=1, world_size=2) as run:
        run.scalar("x", 1.0, 0)
    assert capfd.readouterr().err.count("Every rank must pass the same run_dir") == 1
    assert len(rankcast.read(tmp_path).scalars("x")) == 1
