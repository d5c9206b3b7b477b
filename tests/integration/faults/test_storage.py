"""Disks that are full, small, slow, hung or gone."""

import contextlib
import os
import shutil

import pytest

import rankcast
from rankcast_core.spool.folders import Spool
from tests.support import jobs
from tests.support.injection import inject
from tests.support.tensorboard import Reader
from tests.support.trainer import await_empty_spool, crash, manifest, spool_contents, steps

# Every operation on a path in the run folder calls `delay` first, in each process but the rank's.
SLOW_FOLDER = """
import time

def meet(path):
    if isinstance(path, str | os.PathLike) and str(path).startswith({run_dir!r}):
        delay(str(path))

if "rankcast_daemon" in " ".join(sys.orig_argv):
    audited = ("open", "os.rename", "os.mkdir", "os.link", "os.remove", "os.listdir", "os.utime", "os.truncate")
    sys.addaudithook(lambda name, args: name in audited and (meet(args[0]), name == "os.link" and meet(args[1])))
    look = lambda call, path, **options: meet(path) or call(path, **options)
    os.stat, os.lstat = _wrapped(look, os.stat), _wrapped(look, os.lstat)
"""
HANG = """
def delay(path):
    while os.access(HERE / "hang", os.F_OK):
        time.sleep(0.02)
"""


def fill(disk):
    with contextlib.suppress(OSError), open(disk / "ballast", "ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))
    return disk / "ballast"


def test_a_full_run_folder_catches_up(train, small_disk):
    disk = small_disk(4)
    trainer = train(disk / "run", sinks=["tensorboard"])
    trainer("scalars(0, 10), run.flush()")
    ballast = fill(disk)
    trainer("scalars(10, 2000), pictures(0, 3, side=64)")
    jobs.wait_for(lambda: trainer.lines("the run folder cannot be written"))
    assert trainer("run.flush(1)")["pending"] > 0
    ballast.unlink()
    assert trainer.close()["pending"] == 0
    assert steps(disk / "run") == [step for step, _ in Reader(disk / "run").scalars("loss")] == list(range(2000))
    assert steps(disk / "run", "view") == [0, 1, 2]
    assert len(trainer.lines("rankcast: the run folder cannot")) == len(trainer.lines("can be written again")) == 1
    assert len(trainer.lines()) <= 7


def test_a_full_state_disk_pushes_back_then_drops_and_counts(train, run_dir, small_disk, monkeypatch):
    disk = small_disk(16)
    monkeypatch.setenv("RANKCAST_STATE", str(disk / "state"))
    trainer = train(buffer_bytes=1 << 18)
    accepted = trainer("scalars(0, 10)")
    trainer("run.flush()")
    ballast = fill(disk)
    accepted += trainer("scalars(10, 500)")
    jobs.wait_for(lambda: trainer.lines("cannot write its inbox"))
    accepted += trainer("scalars(500, 5000)")
    pictures = trainer("pictures(0, 20, side=100)")
    ballast.unlink()
    jobs.wait_for(lambda: trainer.lines("can write its inbox again"))
    stats = trainer.close()
    assert (steps(run_dir), steps(run_dir, "view")) == (accepted, pictures)
    assert stats["dropped"] == manifest(run_dir)["counts"]["dropped"] == 5020 - len(accepted) - len(pictures) > 0
    assert len(trainer.lines("is dropping records")) == 1
    assert len(trainer.lines()) == 3


def test_overflow_leaves_the_daemon_room_to_deliver_it(train, run_dir, small_disk, monkeypatch):
    monkeypatch.setenv("RANKCAST_STATE", str(small_disk(16) / "state"))
    trainer = train(buffer_bytes=1 << 16)
    with jobs.stopped(jobs.daemon_pid(run_dir)):
        accepted = trainer("pictures(0, 60, side=400)")
        accepted += trainer("time.sleep(1.1) or pictures(60, 200, side=100)")
    assert trainer.close()["pending"] == 0
    assert steps(run_dir, "view") == accepted
    assert 10 < len(accepted) < 200


def test_full_shared_memory_puts_the_ring_on_disk(train, run_dir, small_disk, tmp_path, monkeypatch):
    memory = small_disk(4)
    monkeypatch.setenv("RANKCAST_SPOOL", str(memory / "spool"))
    monkeypatch.setenv("RANKCAST_STATE", str(tmp_path / "state"))
    fill(memory)
    trainer = train(buffer_bytes=None)
    trainer("scalars(0, 100), pictures(0, 2)")
    assert trainer.close() == {"accepted": 102, "dropped": 0, "rejected": 0, "pending": 0}


def test_with_no_room_anywhere_training_goes_on_and_is_told(train, small_disk, monkeypatch):
    disk = small_disk(4)
    monkeypatch.setenv("RANKCAST_SPOOL", str(disk / "spool"))
    monkeypatch.setenv("RANKCAST_STATE", str(disk / "state"))
    fill(disk)
    trainer = train()
    assert trainer("scalars(0, 100) + pictures(0, 2)") == []
    assert trainer.close()["dropped"] == 102
    (line,) = trainer.lines()
    assert "no room for a ring" in line


def test_64_megabytes_of_shared_memory_that_others_fill(train, run_dir, small_disk, tmp_path, monkeypatch):
    memory = small_disk(64)
    monkeypatch.setenv("RANKCAST_SPOOL", str(memory / "spool"))
    monkeypatch.setenv("RANKCAST_STATE", str(tmp_path / "state"))
    trainers = [train(rank=rank, world_size=4, buffer_bytes=None) for rank in range(4)]
    assert 0 < shutil.disk_usage(memory).used < 32 << 20
    fill(memory)  # a ring with a page that does not exist yet would now die of SIGBUS
    for trainer in trainers:
        assert trainer("scalars(0, 100)") == list(range(100))
        batch = "np.zeros((1, 3, 1024, 1024), np.uint8)"
        assert all(trainer(f"[run.images('view', {batch}, step, ranks='all') for step in range(4)]"))
    assert [trainer.close()["pending"] for trainer in trainers] == [0] * 4
    assert [(item.step, item.ranks) for item in rankcast.read(run_dir).media("view")] == [(n, 4) for n in range(4)]


def test_a_slow_run_folder_gets_batches(train, run_dir, tmp_path):
    delay = """
def delay(path):
    with open(HERE / "operations", "a") as file:
        print(path, file=file)
    time.sleep(0.05)
"""
    trainer = train(sinks=["tensorboard"], env=inject(tmp_path, SLOW_FOLDER.format(run_dir=str(run_dir)) + delay))
    assert len(trainer("scalars(0, 10000)")) == 10000
    assert trainer.close(120)["pending"] == 0
    assert steps(run_dir) == [step for step, _ in Reader(run_dir).scalars("loss")] == list(range(10000))
    operations = (tmp_path / "faults/operations").read_text().splitlines()
    assert 0 < sum(path.endswith("events.jsonl") for path in operations) < 200
    assert len(operations) < 2000
    assert not trainer.lines()


def test_a_hung_run_folder_holds_up_nobody(train, run_dir, tmp_path):
    env = inject(tmp_path, SLOW_FOLDER.format(run_dir=str(run_dir)) + HANG)
    trainer = train(env=env, buffer_bytes=1 << 16)
    trainer("scalars(0, 10), run.flush()")
    (tmp_path / "faults/hang").touch()
    trainer("scalars(10, 3000), pictures(0, 3)")
    jobs.wait_for(lambda: jobs.status(run_dir)["runs"][0]["counts"]["accepted"] == 3003)
    assert trainer.close(1)["pending"] == 2993
    (line,) = trainer.lines()
    assert "rankcast drain" in line
    trainer.kill()
    (tmp_path / "faults/hang").unlink()
    await_empty_spool()
    assert (steps(run_dir), steps(run_dir, "view")) == (list(range(3000)), [0, 1, 2])


def test_a_rank_killed_while_it_waits_in_close_leaves_no_ring(train, run_dir, tmp_path):
    trainer = train(env=inject(tmp_path, SLOW_FOLDER.format(run_dir=str(run_dir)) + HANG))
    trainer("scalars(0, 10), run.flush()")
    (tmp_path / "faults/hang").touch()
    trainer.send("scalars(10, 20), run.close()")
    jobs.wait_for(lambda: jobs.status(run_dir)["runs"][0]["ranks"][0]["state"] == "closed")
    trainer.kill()
    (tmp_path / "faults/hang").unlink()
    jobs.wait_for(lambda: not Spool.find().is_served(run_dir))
    assert (steps(run_dir), spool_contents()) == (list(range(20)), [])


@pytest.mark.parametrize("more", [10, 0], ids=["in mid-run", "just before close"])
def test_a_vanished_run_folder_is_begun_again(train, run_dir, tmp_path, more):
    trainer = train(sinks=["tensorboard"], config={"lr": 0.1})
    trainer("scalars(0, 100), pictures(0, 1), run.flush()")
    run_dir.rename(tmp_path / "gone")
    trainer(f"scalars(100, {100 + more}), pictures(1, {1 + more})")
    assert trainer.close()["pending"] == 0
    assert steps(run_dir) == [step for step, _ in Reader(run_dir).scalars("loss")] == list(range(100, 100 + more))
    assert steps(run_dir, "view") == list(range(1, 1 + more))
    assert rankcast.read(run_dir).config == {"lr": 0.1}
    assert len(trainer.lines("was deleted")) == 1
    assert not trainer.lines("timed out")
    await_empty_spool()


def test_a_deleted_overflow_file_costs_only_its_own_records(train, run_dir):
    trainer = train(buffer_bytes=4096)
    crash(run_dir, [trainer], "scalars(0, 200), pictures(0, 3, side=64)")
    stretches = sorted(Spool.find().disk.glob("*.log"), key=lambda path: int(path.suffixes[0][1:].split("-")[0]))
    stretches[3].unlink()
    os.truncate(stretches[6], 100)
    min(Spool.find().disk.glob("*.parcel")).unlink()
    jobs.cli("drain")
    found = steps(run_dir)
    assert found == sorted(set(found))
    assert 200 - 2 * 512 // 25 < len(found) < 200
    assert len(steps(run_dir, "view")) == 2
    counts = manifest(run_dir)["counts"]
    assert (counts["dropped"], counts["failed"]) == (2, 1)
