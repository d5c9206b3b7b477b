"""Logging from DataLoader workers and compiled code, and while the daemon is suspended."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import rankcast
from tests.support import jobs, tensorboard

WORKERS = """
    import sys, torch, rankcast

    class Data(torch.utils.data.Dataset):
        def __init__(self, run):
            self.run = run

        def __len__(self):
            return 200

        def __getitem__(self, index):
            assert self.run.scalar("item", float(index), index)
            return index

    if __name__ == "__main__":
        run = rankcast.init("run")
        run.scalar("parent", 0.0, 0)
        list(torch.utils.data.DataLoader(Data(run), num_workers=2, multiprocessing_context=sys.argv[1]))
        run.scalar("parent", 1.0, 1)
        assert run.flush().pending == 0
        print(len(rankcast.read("run").scalars("item")))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_two_dataloader_workers_log_as_their_rank(method, tmp_path, spool):
    done = jobs.run_script(tmp_path, WORKERS, method)
    history = rankcast.read(tmp_path / "run")
    assert (done.stdout, "rankcast:" in done.stderr) == ("200\n", False)
    assert [(point.step, point.value) for point in history.scalars("item")] == [(n, n) for n in range(200)]
    assert tensorboard.Reader(tmp_path / "run").scalars("item") == [(n, n) for n in range(200)]
    assert [point.value for point in history.scalars("parent")] == [0, 1]
    assert [launch["status"] for launch in json.loads((tmp_path / "run/run.json").read_text())["launches"]] == [
        "closed"
    ]
    jobs.wait_for(lambda: not list(spool.iterdir()))


def test_calls_inside_a_compiled_step_do_not_recompile(tmp_path):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    with rankcast.init(tmp_path, sinks=["files"], strict=True) as run:

        def train(x, step):
            loss = x.square().mean()
            run.scalar("loss", loss, step)
            run.images("x", x.sigmoid(), step)
            return loss * 2

        compiled = torch.compile(train, backend=backend)
        for step in range(100):
            compiled(torch.full((4, 4), float(step)), step)
            if step == 1:  # Dynamo compiles once more when it first sees any integer argument change
                settled = len(graphs)
        assert len(graphs) == settled > 0

        torch.compiler.reset()
        with pytest.raises(torch._dynamo.exc.Unsupported):
            torch.compile(train, backend=backend, fullgraph=True)(torch.ones(4, 4), 100)
    history = rankcast.read(tmp_path)
    assert [point.value for point in history.scalars("loss")] == [step**2 for step in range(100)]
    assert len(history.media("x")) == 100


def test_a_stopped_daemon_costs_nothing_until_the_ring_overflows_and_then_everything_arrives(tmp_path, spool):
    def log(step):
        return run.images("x", np.full((256, 256), step, np.uint8), step) and run.scalar("y", float(step), step)

    with rankcast.init(tmp_path, buffer_bytes=1 << 20) as run, jobs.stopped(jobs.daemon_pid(tmp_path)):
        assert all(map(log, range(10)))
        assert not list(spool.glob("*.parcel"))
        assert all(map(log, range(10, 60)))
        assert all(run.scalar("many", float(step), step) for step in range(10_000))
        assert list(spool.glob("*.parcel"))
        assert list(spool.glob("*.log"))
        assert run.stats().pending == 10_120
    history = rankcast.read(tmp_path)
    assert [np.asarray(Image.open(item.path)).max() for item in history.media("x")] == list(range(60))
    assert tensorboard.Reader(tmp_path).scalars("many") == [(step, step) for step in range(10_000)]
    assert history.counts == {"accepted": 10_120, "dropped": 0, "rejected": 0, "late": 0, "failed": 0}


def test_when_ring_and_overflow_are_full_records_are_dropped_and_counted(tmp_path):
    with rankcast.init(tmp_path, sinks=["files"], buffer_bytes=1 << 16, overflow_bytes=1 << 16) as run:
        with jobs.stopped(jobs.daemon_pid(tmp_path)), pytest.warns(UserWarning, match="dropping records") as caught:
            accepted = [step for step in range(50) if run.images("x", np.zeros((100, 100), np.uint8), step)]
        assert len(caught) == 1
    history = rankcast.read(tmp_path)
    assert [item.step for item in history.media("x")] == accepted
    assert history.counts["dropped"] == run.stats().dropped == 50 - len(accepted) > 0


def test_a_child_forked_at_once_delivers_by_itself(tmp_path):
    script = """
        import os, rankcast
        with rankcast.init("run", sinks=["files"], buffer_bytes=4096) as run:
            if not (child := os.fork()):
                run.scalar("x", 1.0, 0)
                os._exit(run.flush().pending)
            assert os.waitpid(child, 0)[1] == 0
    """
    assert jobs.run_script(tmp_path, script).stderr == ""


def test_a_pool_worker_has_one_stream_for_all_its_tasks_even_on_another_host(tmp_path):
    script = """
        import multiprocessing, os, pickle, rankcast, sys

        def task(carried, step):
            pickle.loads(carried).scalar("x", float(step), step)
            return len([name for name in os.listdir(os.environ["RANKCAST_SPOOL"]) if name.endswith(".ring")])

        if __name__ == "__main__":
            with rankcast.init("run", sinks=["files"]) as run, multiprocessing.get_context("spawn").Pool(1) as pool:
                carried = pickle.dumps(run).replace(b"\x05spool", b"\x05other")  # a folder that this host lacks
                print(max(pool.starmap(task, [(carried, step) for step in range(200)])))
                pool.close()
                pool.join()
    """
    assert jobs.run_script(tmp_path, script).stdout == "2\n"
    history = rankcast.read(tmp_path / "run")
    assert ([point.step for point in history.scalars("x")], history.counts["late"]) == (list(range(200)), 0)
