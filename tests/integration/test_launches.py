"""Several jobs in one folder, and resuming, with real processes."""

import re

import numpy as np
import pytest

import rankcast
from tests.support import jobs
from tests.support.tensorboard import Reader
from tests.support.trainer import manifest, steps


def curve(run_dir, key="loss"):
    return [(point.step, point.value, point.ranks) for point in rankcast.read(run_dir).scalars(key)]


def close(*trainers):
    for trainer in trainers:
        trainer.send("close()")
    assert [trainer.result()["pending"] for trainer in trainers] == [0] * len(trainers)


def test_two_jobs_in_one_folder_keep_their_own_values_and_are_both_told(train, run_dir):
    def rank(number, port):
        env = {"RANK": str(number), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        return train(env=env)

    a0, b1, b0, a1 = rank(0, "1"), rank(1, "2"), rank(0, "2"), rank(1, "1")
    jobs.wait_for(lambda: (run_dir / "run.json").exists() and len(manifest(run_dir)["launches"]) == 2)
    for trainer, value in ((a0, 1), (b1, 100), (b0, 100), (a1, 1)):
        trainer(f"scalars(0, 1, offset={value})")
    jobs.wait_for(lambda: a0.lines("folder is shared") and b0.lines("folder is shared"))
    close(a0, a1, b0, b1)
    assert sorted(curve(run_dir)) == [(0, 1, 2), (0, 100, 2)]
    assert not any(trainer.lines("resume_step") for trainer in (a0, a1, b0, b1))


def test_an_evaluator_between_two_ranks_splits_nothing_and_shortens_no_wait(train, run_dir):
    options = {"world_size": 2, "sinks": ["tensorboard"]}
    zero = train(rank=0, **options)
    zero("run.flush()")
    evaluator = train()
    evaluator("run.flush()")
    one = train(rank=1, **options)
    zero("scalars(0, 10)"), one("scalars(0, 10, offset=2)")
    evaluator("scalars(5, 6, 'val/acc')")
    close(evaluator)
    assert rankcast.read(run_dir).outcome == "finished" and not evaluator.lines()
    with jobs.stopped(one.process.pid):
        zero("scalars(10, 20)")
        jobs.wait_for(lambda: max(r["silent_seconds"] for r in jobs.status(run_dir)["runs"][0]["ranks"]) > 5)
    one("scalars(10, 20, offset=2)")
    close(zero, one)
    assert curve(run_dir) == [(step, step + 1, 2) for step in range(20)]
    assert Reader(run_dir).scalars("loss") == [(step, step + 1) for step in range(20)]


@pytest.mark.parametrize("first", [0, 1])
def test_only_rank_zero_knows_the_resume_step(train, run_dir, first):
    old = train(sinks=["tensorboard"])
    old("scalars(0, 10)")
    close(old)
    ranks = []
    for rank in (first, 1 - first):
        ranks.append(train(rank=rank, world_size=2, resume_step=None if rank else 5, sinks=["tensorboard"]))
        ranks[-1](f"run.flush(), scalars(5, 7, offset={100 + 2 * rank})")
    close(*ranks)
    assert curve(run_dir) == [*((step, step, 1) for step in range(5)), (5, 106, 2), (6, 107, 2)]
    assert [step for step, _ in Reader(run_dir).scalars("loss")] == list(range(7))
    assert [launch["resume_step"] for launch in manifest(run_dir)["launches"]] == [None, 5]
    assert not ranks[0].lines() + ranks[1].lines()


def test_a_live_trainer_is_spared_by_an_evaluator_that_passes_resume_step(train, run_dir):
    trainer = train(sinks=["tensorboard"])
    trainer("scalars(0, 100), run.flush()")
    evaluator = train(resume_step=50)
    evaluator("scalars(50, 51, 'val/acc')")
    close(evaluator)
    assert steps(run_dir) == list(range(50)), "so far it looks hung"
    trainer("scalars(100, 200)")
    close(trainer)
    assert steps(run_dir) == [step for step, _ in Reader(run_dir).scalars("loss")] == list(range(200))


def test_a_dying_job_is_superseded(train, run_dir):
    old = train(sinks=["tensorboard"])
    old("scalars(0, 10), scalars(0, 10, 'rare'), run.flush()")
    new = train(resume_step=5, sinks=["tensorboard"])
    new("scalars(5, 7, offset=100), run.flush()")
    old("scalars(10, 12), scalars(10, 12, 'rare')")
    old.kill()
    close(new)
    jobs.wait_for(lambda: jobs.status(run_dir) is None)
    assert [value for _, value, _ in curve(run_dir)] == [0, 1, 2, 3, 4, 105, 106]
    assert steps(run_dir, "rare") == [step for step, _ in Reader(run_dir).scalars("rare")] == list(range(5))


def test_starting_over_is_advised_against_only_under_the_same_key(run_dir, capfd):
    for key, step in (("loss", 200), ("val/acc", 50), ("loss", 20)):
        with rankcast.init(run_dir, sinks=["files"]) as run:
            run.scalar(key, 1.0, step)
    assert re.findall(r"resume_step=\d+", capfd.readouterr().err) == ["resume_step=20"]


def test_a_resume_cuts_steps_epochs_and_tokens_at_one_moment_whatever_the_clock_says(run_dir, monkeypatch):
    def train(first, last, clock, **options):
        monkeypatch.setattr("rankcast._api.run.time", clock)
        with rankcast.init(run_dir, **options) as run:
            for step in range(first, last):
                run.scalar("loss", float(first), step)
                run.scalar("tokens", float(first), 4096 * step)
                if step % 10 == 9:
                    run.scalar("epoch", float(first), step // 10)
                    run.images("sample", np.zeros((4, 4)), step // 10)

    def lengths():
        history, board = rankcast.read(run_dir), Reader(run_dir)
        for key in ("loss", "epoch", "tokens"):
            assert board.scalars(key) == [(point.step, point.value) for point in history.scalars(key)]
        assert len(board.images("sample")) == len(history.media("sample")) == len(history.scalars("epoch"))
        return [len(history.scalars(key)) for key in ("loss", "epoch", "tokens")]

    train(0, 150, iter(np.linspace(2e9, 1e9, 1000).tolist()).__next__)
    train(100, 103, lambda: 5.0, resume_step=100)
    assert lengths() == [103, 10, 103]
    train(100, 160, lambda: 5.0, resume_step=100)
    assert lengths() == [160, 16, 160]


def test_a_flush_says_whom_it_waits_for(train):
    zero, one = (train(rank=rank, world_size=2) for rank in (0, 1))
    zero("scalars(0, 1)"), one("scalars(0, 1), run.flush()")
    zero("scalars(1, 2)")
    zero.send("run.flush(20)")
    (line,) = jobs.wait_for(zero.lines, 12)
    assert "'loss' at step 1 waits for rank 1" in line and "ranks=" in line
    close(one)
    assert zero.result()["pending"] == 0


def test_a_picture_that_only_another_rank_logs_gets_one_hint(train):
    ranks = [train(rank=rank, world_size=3) for rank in range(3)]
    for trainer in ranks:
        trainer("pictures(0, 2)")
    assert ranks[2]("pictures(0, 3, key='bad_batch')") == []
    for trainer in ranks:
        close(trainer)
    (line,) = [line for trainer in ranks for line in trainer.lines()]
    assert "'bad_batch' was never logged: rank 2" in line and "ranks=2" in line


def test_a_config_value_that_compares_equal_is_stored(run_dir):
    with rankcast.init(run_dir, sinks=["files"], config={"a": 1}) as run:
        run.flush()
        run.update_config({"a": True})
    assert rankcast.read(run_dir).config["a"] is manifest(run_dir)["config"]["a"] is True


def test_two_kinds_under_one_key_both_show_in_tensorboard(run_dir):
    with rankcast.init(run_dir) as run:
        run.scalar("grad", 1.0, 0), run.images("sample", np.zeros((4, 4)), 0), run.flush()
        run.histogram("grad", [1.0, 2.0], 0), run.audio("sample", np.zeros(8, np.float32), 0)
    with rankcast.init(run_dir) as run:
        run.histogram("grad", [1.0, 2.0], 1)
    board = Reader(run_dir)
    assert board.scalars("grad") == [(0, 1)] and len(board.histograms("grad/histogram")) == 2
    assert len(board.images("sample")) == len(board.audio("sample/audio")) == 1


WORKERS = """
    import sys, torch, rankcast

    class Samples(torch.utils.data.Dataset):
        epoch = 0
        def __init__(self, run):
            self.run = run
        def __len__(self):
            return 64
        def __getitem__(self, index):
            self.run.scalar("epoch", float(self.epoch), index)
            return index

    for name, options in {"plain": {}, "shuffled": {"shuffle": True}, "batched": {"batch_size": 16}}.items():
        with rankcast.init(name, sinks=["files"]) as run:
            samples = Samples(run)
            for samples.epoch in range(3):
                list(torch.utils.data.DataLoader(samples, num_workers=4, **options))
"""


def test_each_epochs_workers_make_points_of_their_own(tmp_path):
    assert jobs.run_script(tmp_path, WORKERS).stderr.count("went back") == 3
    expected = [(index, epoch, 1) for epoch in range(3) for index in range(64)]
    assert curve(tmp_path / "plain", "epoch") == curve(tmp_path / "batched", "epoch") == expected
    assert sorted(curve(tmp_path / "shuffled", "epoch")) == sorted(expected)
