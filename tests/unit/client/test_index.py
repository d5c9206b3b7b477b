"""The index makes reading quick, and never changes what is read."""

import json
import os
import random
import shutil
import sys
import tracemalloc
import warnings

import numpy as np
import pytest

import rankcast
from rankcast_core.runfolder import events, index, layout, rows
from rankcast_daemon.cli import main
from rankcast_daemon.export.feeder import export
from tests.support.folders import append, launch, resumed, scalar, tangle, training


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(index, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(rows, "BLOCK_BYTES", 700)


def plain(lines):
    """As the daemon writes them, with no empty `revision`."""
    return [{name: value for name, value in line.items() if (name, value) != ("revision", "")} for line in lines]


def wide(steps):
    extremes = {"min": -1.0, "max": "Infinity", "min_rank": 1, "max_rank": 0, "ranks": 2}
    return [scalar(f"wide/{n}é", step, step + n / 16, **extremes) for step in steps for n in range(12)]


@pytest.fixture
def folder(tmp_path):
    lines = [
        *plain(tangle(0)),
        *wide(range(20)),
        *training(3, range(150)),
        resumed(4, 100),
        *training(4, range(100, 120)),
    ]
    return append(tmp_path / "run", lines)


def everything(run_dir):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        history = rankcast.read(run_dir)
    found = [(key, history.scalars(key), history.texts(key), history.histograms(key)) for key in history.keys()]  # noqa: SIM118
    return repr(found), [str(warning.message).partition(" in ")[0] for warning in caught]


def without_rows(run_dir, monkeypatch):
    """With every line read as an event, and no index."""
    with monkeypatch.context() as patch:
        patch.setattr(rows, "scan", events.scan)
        patch.setattr(layout, "INDEX", "absent")
        return everything(run_dir)


def parses_nothing(run_dir, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rows, "_decode", None)
        return everything(run_dir)


def test_read_writes_nothing_and_report_builds_the_index(folder, monkeypatch):
    before, expected = sorted(folder.rglob("*")), without_rows(folder, monkeypatch)
    assert everything(folder) == expected and sorted(folder.rglob("*")) == before
    assert main(["report", str(folder)]) == 0
    assert parses_nothing(folder, monkeypatch) == expected
    copy = shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copy)
    assert parses_nothing(copy, monkeypatch) == expected


def test_a_damaged_index_changes_nothing_and_is_mended(folder, monkeypatch):
    chance, expected = random.Random(0), everything(folder)
    main(["report", str(folder)])
    whole = (folder / layout.INDEX).read_bytes()
    places = [*range(index.HEADER_BYTES), *range(len(whole) - 8, len(whole)), *chance.sample(range(len(whole)), 40)]
    for at in places:
        flipped = whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
        (folder / layout.INDEX).write_bytes(chance.choice([flipped, flipped, whole[:at], whole[:at] + bytes(999)]))
        assert everything(folder) == expected, at
    main(["report", str(folder)])
    assert parses_nothing(folder, monkeypatch) == expected


CHANGES = {
    "added to": lambda text: text + b"".join(map(events.encode, wide([20, 21]))),
    "cut short": lambda text: text[: len(text) // 2],
    "one digit changed": lambda text: text.replace(b'"value":3.5,', b'"value":4.5,'),
    "a line damaged": lambda text: text.replace(b'"value":3.5,', b'"value":3.5;'),
    "another run's": lambda text: b"".join(map(events.encode, [launch(1), *wide(range(200))])),
    "emptied": lambda text: b"",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_stale_index_changes_nothing_and_is_mended(folder, monkeypatch, change):
    path, before = folder / layout.EVENTS, everything(folder)
    os.utime(path, (1, 1))
    main(["report", str(folder)])
    indexed = path.stat().st_ctime_ns
    path.write_bytes(CHANGES[change](path.read_bytes()))
    os.utime(path, (1, 1))
    while path.stat().st_ctime_ns == indexed:  # a file system's clock may be coarse
        os.utime(path, (1, 1))
    assert everything(folder) == (expected := without_rows(folder, monkeypatch)) != before
    main(["report", str(folder)])
    assert everything(folder) == expected


def test_the_exporter_keeps_the_index_as_the_run_grows(tmp_path, monkeypatch):
    for start in range(0, 60, 6):
        export(append(tmp_path, wide(range(start, start + 6))), "gallery", {})
        assert parses_nothing(tmp_path, monkeypatch) == without_rows(tmp_path, monkeypatch)


@pytest.mark.parametrize("seed", range(5))
def test_odd_lines_read_the_same_as_rows_and_as_events(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    odd = [None, True, -1, 0, 2.5, 2**31, 2**63, 10**400, "NaN", "", "\ud800", [], [1], [0, 2**70], {}]
    lines = [line | {"order": [0, 1]} for line in wide(range(60))]
    for line in chance.sample(lines, 300):
        line[chance.choice([*line, "weight", "beside", "values_at", "reduce"])] = chance.choice(odd)
    tmp_path.joinpath(layout.EVENTS).write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert everything(tmp_path) == without_rows(tmp_path, monkeypatch)


def test_curves_and_frames_hold_the_same_points_and_are_empty_for_an_unknown_key(folder):
    history = rankcast.read(folder)
    frame = history.to_pandas()
    assert list(frame.columns) == ["key", "step", "value", "time"] and "note" not in set(frame["key"])
    for key in (*history.keys(), "unknown"):
        expected = np.array([(p.step, p.value, p.time) for p in history.scalars(key)]).reshape(-1, 3)
        np.testing.assert_array_equal(np.column_stack(history.curve(key)), expected)
        np.testing.assert_array_equal(frame[frame["key"] == key][["step", "value", "time"]], expected)
    assert len(history.to_pandas(["epoch", "unknown", "epoch"])) == len(history.to_pandas("epoch")) == 12
    assert len(history.to_pandas([])) == 0 and history.by_rank("unknown").values.shape == (0, 0)


def test_a_history_outlives_its_folder_and_says_how_to_get_pandas(folder, monkeypatch):
    main(["report", str(folder)])
    history = rankcast.read(folder)
    shutil.rmtree(folder)
    assert len(history.curve("tokens").steps) == 120
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"pip install 'rankcast\[pandas\]'"):
        history.to_pandas()


def test_by_rank_takes_no_memory_for_thinned_steps(tmp_path):
    extremes = {"min": 0.0, "max": 0.0, "min_rank": 0, "max_rank": 0, "ranks": 4096}
    lines = [scalar("loss", step, 0.0, **extremes) for step in range(2000)]
    lines[7]["values_at"] = 0
    history = rankcast.read(append(tmp_path, [launch(1) | {"world_size": 4096}, *lines]))
    (tmp_path / layout.RANK_VALUES).write_bytes(bytes(4 * 4096))
    history.by_rank("unknown")  # for its imports
    tracemalloc.start()
    steps, values = history.by_rank("loss")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (steps.tolist(), values.count()) == ([7], 4096) and peak < 4 << 20


def test_late_parts_fold_into_their_own_points_at_steps_that_a_float_cannot_tell_apart(tmp_path):
    steps = [2**62 + n for n in range(4)]
    late = [scalar("loss", step, 3.0, revision="late", time=1.0) for step in steps[1::2]]
    history = rankcast.read(append(tmp_path, [launch(1), *(scalar("loss", step, 1.0) for step in steps), *late]))
    assert [(point.step, point.value) for point in history.scalars("loss")] == list(
        zip(steps, [1, 2, 1, 2], strict=True)
    )
