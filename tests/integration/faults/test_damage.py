"""Torn files, records that kill the renderer, and an inbox at its limit."""

import os
import warnings

import pytest

import rankcast
from rankcast_core.spool.folders import Spool
from rankcast_daemon.aggregate.notices import Notices
from tests.support import jobs
from tests.support.injection import inject
from tests.support.tensorboard import Reader
from tests.support.trainer import await_empty_spool, crash, manifest, steps


def tear(path, keep=0.5):
    os.truncate(path, int(path.stat().st_size * keep))


def test_a_record_that_crashes_the_renderer_costs_only_itself(train, run_dir, tmp_path):
    source = """
        @wrap("render")
        def _(original, order, parts):
            if order["step"] == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(order, parts)
    """
    trainer = train(env=inject(tmp_path, source))
    trainer("pictures(0, 4), scalars(0, 4)")
    assert trainer.close()["pending"] == 0
    assert (steps(run_dir), steps(run_dir, "view")) == ([0, 1, 2, 3], [0, 2, 3])
    assert manifest(run_dir)["counts"]["failed"] == 1
    (line,) = trainer.lines()
    assert "'view'" in line and "crashed" in line


@pytest.mark.parametrize("inbox", ["kept", "gone"])
def test_torn_tails_in_the_run_folder(train, run_dir, inbox):
    first = train(sinks=["tensorboard"])
    first("scalars(0, 50), pictures(0, 1), run.flush()")
    if inbox == "kept":
        crash(run_dir, [first])
    else:
        first.close()
        await_empty_spool()
    with open(run_dir / "events.jsonl", "ab") as file:
        file.write(b'{"kind":"text","launch":1,"step":50,"key":"note","text":"' + b"x" * 100_000)
    (run_dir / ".run.json.rankcast-draft").write_text('{"version": 1, "con')
    (run_dir / "media/view/.rankcast.tmp").write_bytes(b"\x89PNG")
    for cursor in (run_dir / ".rankcast").glob("*.cursor"):
        tear(cursor)
    second = train(sinks=["tensorboard"])
    second("scalars(50, 100), pictures(51, 52)")
    assert second.close()["pending"] == 0
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (steps(run_dir), steps(run_dir, "view")) == (list(range(100)), [0, 51])
    assert [step for step, _ in Reader(run_dir).scalars("loss")] == list(range(100))
    assert not second.lines("deleted")
    await_empty_spool()


@pytest.mark.slow
def test_a_damaged_manifest_is_named_and_a_resume_works_without_it(train, run_dir):
    first = train()
    first("scalars(0, 20)")
    first.close()
    await_empty_spool()
    tear(run_dir / "run.json")
    with pytest.raises(ValueError, match="move it away"):
        rankcast.init(run_dir)
    (run_dir / "run.json").write_text('{"version": 1, "config": {"lr": NaN}}')
    second = train(resume_step=10)
    jobs.wait_for(lambda: second.lines("move it away"))
    (run_dir / "run.json").unlink()
    second("scalars(10, 15)")
    assert second.close()["pending"] == 0
    assert steps(run_dir) == list(range(15))


def test_torn_tails_in_the_spool(train, run_dir):
    trainer = train()
    trainer("scalars(0, 50), run.flush()")
    crash(run_dir, [trainer], "scalars(50, 100), pictures(0, 1)")
    spool = Spool.find()
    (ring,), home = spool.rings(), spool.inbox_dir(run_dir)
    with open(home / "inbox.sqlite-wal", "ab") as file:
        file.write(os.urandom(3000))
    (home / "files/render-0123456789abcdef").write_bytes(b"\x84\xa4ki")
    (spool.disk / f"{ring.stem}.7.tmp").write_bytes(b"half a parcel")
    draft = spool.memory / f"{'0' * 32}.new"
    draft.write_bytes(b"rankr")
    os.utime(draft, (0, 0))
    jobs.cli("drain")
    assert (steps(run_dir), steps(run_dir, "view")) == (list(range(100)), [0])
    await_empty_spool()


def test_a_destroyed_inbox_is_reported_and_the_run_goes_on(train, run_dir):
    first = train()
    first("scalars(0, 50), run.flush()")
    crash(run_dir, [first], "scalars(50, 60)")
    for path in Spool.find().inbox_dir(run_dir).glob("inbox.sqlite*"):
        path.write_bytes(b"\xff" * 8192)
    second = train()
    second("scalars(60, 70)")
    second.close()
    assert steps(run_dir) == list(range(70))
    assert second.lines("inbox was damaged")


@pytest.mark.slow
def test_a_torn_ring_is_named_by_drain_and_costs_the_others_nothing(train, run_dir):
    crash(run_dir, [train(rank=rank, world_size=2) for rank in range(2)], "scalars(0, 10)")
    torn = min(Spool.find().rings())
    os.truncate(torn, 5000)
    done = jobs.cli("drain", check=False)
    assert (done.returncode, f"{torn} is damaged" in done.stderr) == (1, True)
    assert steps(run_dir) == list(range(10))


def test_a_full_inbox_pushes_back_and_lets_in_the_rank_that_it_waits_for(train, tmp_path):
    source = """
        @wrap("start the collector")
        def _(original, collector, settings, *args, **options):
            import dataclasses
            original(collector, dataclasses.replace(settings, inbox_bytes=100_000), *args, **options)
    """
    run_dir, env = tmp_path / "run", inject(tmp_path, source)
    fast, slow = (train(rank=rank, world_size=2, env=env, buffer_bytes=1 << 16) for rank in range(2))
    log = "[(scalars(step * 50, step * 50 + 50), pictures(step, step + 1, 64, ranks='all')) for step in range({})]"
    for trainer in (fast, slow):
        trainer(log.format("1"))
    slow("run.flush()")
    fast(log.format("1, 20"))
    jobs.wait_for(lambda: jobs.status(run_dir)["runs"][0]["inbox_bytes"] > 100_000)
    fast(log.format("20, 40"))
    jobs.wait_for(lambda: jobs.status(run_dir)["runs"][0]["ranks"][0]["lag_bytes"] > 20_000)
    slow(log.format("1, 40"))
    assert [trainer.close()["pending"] for trainer in (slow, fast)] == [0, 0]
    history = rankcast.read(run_dir)
    assert [(point.step, point.ranks) for point in history.scalars("loss")] == [(step, 2) for step in range(2000)]
    assert [(item.step, item.ranks) for item in history.media("view")] == [(step, 2) for step in range(40)]
    assert history.counts["late"] == 0


def test_another_ranks_drops_are_one_line_on_rank_zero(train, run_dir):
    zero, one = (train(rank=rank, world_size=2, buffer_bytes=4096, overflow_bytes=0) for rank in range(2))
    for step in range(5):
        assert one(f"pictures({step}, {step + 1}, side=64, ranks=1)") == []
        one("run.flush()")
    one.close()
    zero.close()
    (line,) = zero.lines()
    assert "rank 1 has dropped records" in line
    assert manifest(run_dir)["counts"]["dropped"] == 5


def test_trouble_that_comes_and_goes_does_not_flood():
    notices = Notices("run")
    for now in range(700):
        notices.trouble("folder", "failing", now)
        notices.trouble("folder", "failing", now)
        notices.recovery("folder", "recovered")
    assert [text for _, text in notices.take()] == ["failing", "recovered"] * 6
