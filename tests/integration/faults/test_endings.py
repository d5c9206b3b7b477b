"""However a job ends, its records are written and nothing stays behind."""

import os
import signal

import pytest

import rankcast
from tests.support import jobs
from tests.support.tensorboard import Reader
from tests.support.trainer import await_empty_spool, manifest, steps

LAST_WORDS = "signal.signal(signal.SIGTERM, lambda *_: (time.sleep({}), scalars(10, 11), sys.exit())) and None"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit()", "closed"),
        ("1 / 0", "closed"),
        ("signal.raise_signal(signal.SIGINT)", "closed"),
        ("signal.raise_signal(signal.SIGTERM)", "incomplete"),
        ("os._exit(0)", "incomplete"),
    ],
)
def test_an_end_without_close(train, run_dir, ending, status):
    trainer = train()
    trainer("signal.signal(signal.SIGINT, signal.default_int_handler) and None")
    trainer.send(f"scalars(0, 50), pictures(0, 2), {ending}")
    trainer.process.wait(60)
    if status == "incomplete":
        await_empty_spool()
    assert (steps(run_dir), steps(run_dir, "view")) == (list(range(50)), [0, 1])
    assert [launch["status"] for launch in manifest(run_dir)["launches"]] == [status]
    assert not trainer.lines()
    await_empty_spool()


@pytest.mark.parametrize(
    "delay", [0, pytest.param(6, marks=pytest.mark.slow)], ids=["at once", "after the daemon has left"]
)
def test_sigterm_to_every_process_and_one_last_record(train, run_dir, delay):
    trainers = [train(rank=rank, world_size=2, sinks=["tensorboard"]) for rank in range(2)]
    for trainer in trainers:
        trainer(LAST_WORDS.format(delay))
        trainer("scalars(0, 10), pictures(0, 1)")
    trainers[0]("run.flush()")
    report = jobs.status(run_dir)
    exporters = [sink["pid"] for sink in report["runs"][0]["sinks"].values() if sink.get("pid")]
    assert exporters and report["workers"]
    pids = [report["pid"], *exporters, *report["workers"], *(trainer.process.pid for trainer in trainers)]
    for pid in pids:
        os.kill(pid, signal.SIGTERM)
    assert [trainer.process.wait(60) for trainer in trainers] == [0, 0]
    assert [(p.step, p.ranks) for p in rankcast.read(run_dir).scalars("loss")] == [(step, 2) for step in range(11)]
    assert dict(Reader(run_dir).scalars("loss")) == {step: step for step in range(11)}
    assert not trainers[0].lines()
    jobs.wait_for(lambda: not any(map(jobs.is_running, pids)))
    await_empty_spool()


def test_a_signal_handler_may_log_in_the_middle_of_a_log_call(tmp_path, run_dir):
    source = """
        import itertools, signal, sys, numpy as np, rankcast
        run = rankcast.init(sys.argv[1], sinks=["files"], buffer_bytes=16384)
        picture, ticks, accepted = np.zeros((1, 3, 8, 8), np.uint8), itertools.count(), []

        def handler(*_):
            tick = next(ticks)
            accepted.append(run.scalar("handler", float(tick), tick))
            if tick % 50 == 0:
                accepted.append(run.images("from handler", picture, tick))
            signal.setitimer(signal.ITIMER_REAL, 0.00003)

        signal.signal(signal.SIGALRM, handler)
        handler()
        for step in range(10000):
            accepted.append(run.scalar("loss", float(step), step))
            if step % 200 == 0:
                accepted.append(run.images("view", picture, step))
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        assert all(accepted) and run.close().accepted == len(accepted)
        print(next(ticks))
    """
    ticks = int(jobs.run_script(tmp_path, source, run_dir).stdout)
    history = rankcast.read(run_dir)
    assert [(point.step, point.value) for point in history.scalars("loss")] == [(n, n) for n in range(10000)]
    assert [(point.step, point.value) for point in history.scalars("handler")] == [(n, n) for n in range(ticks)]
    assert steps(run_dir, "from handler") == list(range(0, ticks, 50))
    assert steps(run_dir, "view") == list(range(0, 10000, 200))


@pytest.mark.slow
def test_ctrl_c_ends_a_close_that_is_waiting(train, run_dir):
    trainer = train()
    trainer("signal.signal(signal.SIGINT, signal.default_int_handler) and None")
    with jobs.stopped(jobs.daemon_pid(run_dir)):
        trainer("scalars(0, 10)")
        trainer("signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT)) and None")
        trainer.send("signal.alarm(1), run.close(600)")
        trainer.process.wait(40)
    assert "KeyboardInterrupt" in trainer.stderr
    await_empty_spool()
    assert steps(run_dir) == list(range(10))
