"""A row of keys gives what each key would alone, bit for bit, and keeps every rank's values."""

import math
import random
import zlib

import numpy as np
import pytest

import rankcast
from rankcast_core import limits
from rankcast_core.errors import FormatError
from rankcast_core.protocol import key_lists
from rankcast_core.protocol.records import ROW, Identity, ScalarsRecord
from rankcast_core.runfolder import layout
from rankcast_core.runfolder.trails import Trails
from rankcast_daemon.aggregate import routes
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.ingest import validate
from rankcast_daemon.store.inbox import Inbox
from rankcast_daemon.store.run_writer import RunWriter

NAN, INF = math.nan, math.inf


class Collector:
    """From records to a run folder. `write` makes every point as it stands."""

    def __init__(self, folder, world_size):
        folder.mkdir(exist_ok=True)
        self.folder, self.run_dir = folder, folder / "run"
        self.inbox, self.state = Inbox(folder), RunState(Notices("run"))
        for rank in range(world_size):
            name = f"{rank:032x}"
            self.state.join(
                Identity(name, name, "run", None, rank, world_size, None, 1.0, 600.0, {}, ""), 0, 0, is_orphan=False
            )

    def log(self, rank, step, values, *options):
        stream = self.state.streams[f"{rank:032x}"]
        self.state.add_scalars(stream, ScalarsRecord.of(step, 1.0, values, *options), 0)
        self.state.touch(stream)

    def restart(self):
        self.inbox.commit(self.state)
        self.inbox.close(discard=False)
        self.inbox, self.state = Inbox(self.folder), RunState(Notices("run"))
        self.inbox.load(self.state, 0)

    def append(self):
        self.state.sweep(0, 1.0, force=True)
        self.inbox.commit(self.state)
        events, until = self.inbox.unwritten()
        return (
            events,
            until,
            RunWriter(self.run_dir, self.folder).append(events, self.inbox.length or 0, [], self.inbox.values_end),
        )

    def write(self):
        while True:
            events, until, written = self.append()
            self.inbox.confirm(events, until, written.length, written.values_end)
            if not self.inbox.outbox_bytes:
                return rankcast.read(self.run_dir)


def everything(history, key):
    steps, values = history.by_rank(key)
    return repr((history.scalars(key), steps.tolist(), values.tolist()))


@pytest.mark.parametrize("seed", range(30))
def test_rows_give_the_same_bits_as_single_keys(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(routes, "_MOST_SPLITS", 2)
    chance, keys = random.Random(seed), list("abcdefgh")
    world_size, reduces = (
        chance.choice([1, 2, 5, 40]),
        chance.choice([["mean"], ["sum"], ["min"], ["max"], ["last"], ["rms"], ["mean", "max"]]),
    )
    weights = chance.choice([[1], [1, 3, 0.1], [0, 2]])
    together, alone = Collector(tmp_path / "a", world_size), Collector(tmp_path / "b", world_size)
    for step in range(12):
        for rank in chance.choices(range(world_size), k=2 * world_size):
            some = keys if chance.random() < 0.99 else chance.sample(keys, chance.randint(1, 8))
            values = {
                key: chance.choice([NAN, INF, -0.0, 1e300])
                if chance.random() < 0.02
                else chance.gauss(0, 1) * 10 ** chance.randint(0, 17)
                for key in some
            }
            options = chance.choice(reduces), chance.choice(weights)
            at = step if chance.random() < 0.98 else max(step - 2, 0)
            together.log(rank, at, values, *options)
            for key, value in values.items():
                alone.log(rank, at, {key: value}, *options)
        if chance.random() < 0.3:
            together.restart()
        if chance.random() < 0.5:
            together.write(), alone.write()
    one, other = together.write(), alone.write()
    assert one.keys() == keys
    assert [everything(one, key) for key in keys] == [everything(other, key) for key in keys]


@pytest.mark.parametrize("width", [1, 2])
def test_a_ranks_own_value_is_its_fold_and_a_nan_names_its_rank(tmp_path, width):
    job = Collector(tmp_path, 4)
    calls = [(0, 0, 1.0, 1), (0, 0, 3.0, 1), (1, 0, 0.1, 3), (2, 0, NAN, 0), (3, 0, 1e300, 1)]
    calls += [
        (0, 1, 5.0, 1),
        (1, 1, INF, 1),
        (2, 1, NAN, 1),
        (3, 1, NAN, 1),
        (1, 2, 7.0, 1),
        (2, 2, 7.0, 1),
        (3, 3, 8.0, 1),
    ]
    for rank, step, value, weight in calls:
        job.log(rank, step, dict.fromkeys("xy"[:width], value), "mean", weight)
    history = job.write()
    found = [(point.min, point.max, point.min_rank, point.max_rank) for point in history.scalars("x")]
    assert repr(found) == repr([(0.1, 1e300, 1, 3), (NAN, NAN, 2, 2), (7.0, 7.0, 1, 1), (8.0, 8.0, 3, 3)])
    largest, tenth = float(np.finfo(np.float32).max), float(np.float32(0.1))
    rows = [[2.0, tenth, None, largest], [5.0, INF, NAN, NAN], [None, 7.0, 7.0, None], [None, None, None, 8.0]]
    assert repr(history.by_rank("x").values.tolist()) == repr(rows)


def test_corrections_and_late_parts_reach_the_extremes_and_by_rank(tmp_path):
    job = Collector(tmp_path, 3)
    for rank in (0, 1, 2):
        for step in (0, 1):
            job.log(rank, step, {"x": 10.0 * step + (5, 9, 1)[rank], "y": 0.0})
        history = job.write()
    assert [(p.value, p.min, p.max, p.min_rank, p.max_rank) for p in history.scalars("x")] == [
        (5, 1, 9, 2, 1),
        (15, 11, 19, 2, 1),
    ]
    assert history.by_rank("x").values.tolist() == [[5, 9, 1], [15, 19, 11]]
    assert history.curve("x").values.tolist() == history.to_pandas("x")["value"].tolist() == [5, 15]


def test_a_lone_rank_of_weight_0_has_no_value_and_is_not_blamed_for_a_nan(tmp_path):
    job = Collector(tmp_path, 2)
    for step in range(3):
        job.log(0, step, {"x": 5.0}, "mean", 0)
    job.write()
    job.log(1, 0, {"x": 7.0})
    history = job.write()
    assert [(p.min, p.max_rank) for p in history.scalars("x")] == [(7, 1), (None, None), (None, None)]
    assert history.by_rank("x").values.tolist() == [[None, 7]]


def test_past_the_budget_steps_are_thinned_but_no_extreme_and_no_nan(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANK_VALUE_BYTES", 20 * 2 * 8 * 4)
    job = Collector(tmp_path, 8)
    for step in range(1000):
        for rank in range(8):
            job.log(rank, step, {"x": NAN if (step, rank) == (777, 3) else float(rank), "y": 0.0})
    history = job.write()
    steps = history.by_rank("x").steps.tolist()
    assert steps[:20] == list(range(20)) and 777 in steps and 40 < len(steps) < 60
    assert history.by_rank("y").steps.tolist() == steps and history.by_rank("y").values.count() == 8 * len(steps)
    assert [point.max_rank for point in history.scalars("x")] == [3 if step == 777 else 7 for step in range(1000)]
    assert ["by_rank keeps fewer steps" in text for _, text in job.state.notices.take()] == [True]


def test_a_kill_at_any_point_of_an_append_stores_each_value_once(tmp_path):
    job = Collector(tmp_path, 2)
    for step in range(3):
        for rank in (0, 1):
            job.log(rank, step, {"x": 1.0 + rank, "y": 2.0 * step})
    job.append()
    files = {name: (job.run_dir / name).read_bytes() for name in (layout.RANK_VALUES, layout.EVENTS)}
    for left in range(0, sum(map(len, files.values())), 13):
        for name, content in files.items():
            (job.run_dir / name).write_bytes(content[: max(left, 0)])
            left -= len(content)  # noqa: PLW2901
        job.append()
        assert {name: (job.run_dir / name).read_bytes() for name in files} == files


@pytest.mark.parametrize("content", [None, b"", bytes(8), bytes(4096)], ids=["missing", "empty", "short", "another"])
def test_a_wrong_file_of_ranks_values_gives_no_wrong_value(tmp_path, content):
    job = Collector(tmp_path, 3)
    for rank in range(3):
        job.log(rank, 0, {"x": 1.0 + rank})
    history, path = job.write(), job.run_dir / layout.RANK_VALUES
    path.unlink() if content is None else path.write_bytes(content)
    assert history.by_rank("x").values.shape == (0, 3) and history.scalars("x")[0].max == 3


def test_the_daemon_holds_a_launch_to_the_limit_on_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "KEYS", 3)
    job = Collector(tmp_path, 1)
    for step in range(2):
        job.log(0, step, dict.fromkeys("abcd", 1.0))
    job.restart()
    history = job.write()
    assert history.keys() == list("abc") and len(history.scalars("c")) == job.state.launches[1].counts["failed"] == 2


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        (b"\x92\xa1a\xa1a", bytes(16)),
        (b"\x92\xa1a\x01", bytes(16)),
        (b"\x92\xa1a\xa1b", bytes(8)),
        (b"\x90", b""),
        (b"\x78 is no zlib", bytes(8)),
        (zlib.compress(b"\x91\xdb\x10\0\0\0" + b"a" * (1 << 25)), bytes(8)),
        ("text", bytes(8)),
    ],
    ids=["twice", "a number", "too few values", "empty", "damaged", "a bomb", "not bytes"],
)
def test_a_bad_row_is_refused(keys, values):
    assert (
        validate.check([ROW, 0, 1.0, key_lists.of(("a", "b")).packed, bytes(16), "sum", 1.0, None], 1).reduce == "sum"
    )
    with pytest.raises(FormatError):
        validate.check([ROW, 0, 1.0, keys, values, "mean", 1.0, None], 1)


def test_a_new_set_of_keys_at_every_step_does_not_fill_the_caches(tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "_SPARE_KEYS", 0)
    chance, keys, job, trails = random.Random(0), list(map(str, range(200))), Collector(tmp_path, 1), Trails()
    for step in range(500):
        trails.of("scalar", some := tuple(chance.sample(keys, 100)), step)
        job.log(0, step, dict.fromkeys(some, 1.0))
    assert len(job.state.launches[1].routes._cached) < 12 and len(trails._of_rows) < 120
