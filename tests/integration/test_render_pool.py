"""The pool with real workers: batches, a crash inside one, and a light run beside a heavy one."""

import os
import time

import numpy as np
import pytest

from rankcast_core.protocol import parcel
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.render.pool import Job, Pool
from tests.support import jobs
from tests.support.injection import inject

FAULTS = """
    shrink(render_turn=60)

    @wrap("render")
    def _(original, order, parts):
        if order["key"] == "crash":
            die()
        if order["key"] == "hang":
            signal.pause()
        if order["key"] == "slow":
            import time
            time.process_time = lambda before=time.process_time: before() + 100
        return original(order, parts)

    @wrap("stage a file")
    def _(original, files, folder, stem):
        if stem.endswith("-2") and folder.endswith("full"):
            raise OSError(28, "No space left on device")
        return original(files, folder, stem)
"""


class Runs:
    def __init__(self, root):
        self.root, self.pool, self.results = root, Pool(1, 60), []

    def submit(self, run, keys, size=100):
        """Each picture is as wide as its place among `keys`, counted from 1."""
        (folder := self.root / run).mkdir(exist_ok=True)
        for width, key in enumerate(keys, 1):
            header = parcel.pack_header({"layouts": ["HW"]}, {"batch": [["uint8", [1, width], None, 0]]})
            (folder / f"{key}-{width}").write_bytes(header + np.zeros(width, np.uint8).tobytes())
            order = {"kind": "images", "key": key, "step": 0, "parts": [(0, f"{key}-{width}")]}
            self.pool.submit(Job(folder, order, self.results.append, time.monotonic(), size))

    def widths(self, count):
        def turn():
            self.pool.collect(time.monotonic())
            self.pool.dispatch(time.monotonic())
            return len(self.results) >= count

        jobs.wait_for(turn)
        return [result["event"] and result["event"]["width"] for result in self.results]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", inject(tmp_path, FAULTS)["PYTHONPATH"])
    monkeypatch.setitem(vars(TIMEOUTS), "disk_retry", 0)
    made = Runs(tmp_path)
    yield made
    made.pool.stop()


@pytest.mark.parametrize(
    ("run", "keys", "widths", "batches"),
    [
        ("run", ["a", "b", "c", "d"], [1, 2, 3, 4], 1),
        ("run", ["a", "slow", "c", "d"], [1, 2, 3, 4], 2),
        ("full", ["a", "b", "c", "d"], [1, 2, 3, 4], 2),
        ("run", ["a", "b", "crash", "d"], [1, 2, None, 4], 3),
    ],
)
def test_each_job_of_a_batch_gets_its_own_result_and_no_stray_file_stays(runs, run, keys, widths, batches):
    runs.submit(run, keys)
    assert runs.widths(4) == widths
    staged = {result["event"]["staged"][""][0] for result in runs.results if result["event"]}
    assert {name for name in os.listdir(runs.root / run) if name.startswith("render-")} == staged
    assert len(staged) == sum(map(bool, widths))
    assert len({name.split("-")[1] for name in staged}) == batches


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_light_run_is_rendered_while_a_heavy_one_holds_the_pool(runs, is_warm):
    runs.submit("light", ["a"] * is_warm)
    runs.widths(is_warm)
    warm = list(runs.pool.workers)
    runs.submit("heavy", ["hang"] * 3, size=12 << 20)
    runs.widths(0)
    assert not any(worker.jobs for worker in warm)
    runs.submit("light", ["a", "b"])
    assert runs.widths(is_warm + 2)[-2:] == [1, 2]
    assert [len(worker.jobs) for worker in runs.pool.workers] == ([0, 1] if is_warm else [1, 0])
