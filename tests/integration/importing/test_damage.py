"""Logs that are torn, damaged or still growing, and imports that were killed."""

import math
import random
import shutil
import tracemalloc

import pytest

from rankcast import read
from rankcast_daemon.importing import containers
from rankcast_daemon.importing.report import Report
from rankcast_daemon.sinks.tensorboard.event_files import frame
from tests.integration.importing import logs
from tests.integration.importing.logs import curve, event_file, load, picture, restart, row, scalars, summary, wandb_log

WRITERS = {
    "tensorboard": lambda folder, steps: event_file(folder, scalars(steps)),
    "wandb": lambda folder, steps: wandb_log(folder, [row(step, loss=step) for step in steps]),
}
READERS = {"tensorboard": containers.tensorboard_records, "wandb": containers.wandb_records}


@pytest.fixture(params=WRITERS)
def tool(request):
    return request.param


def test_a_torn_end_is_a_note_and_a_later_import_adds_the_rest(tool, tmp_path, capsys):
    path = WRITERS[tool](tmp_path / "old", range(5))
    whole = path.read_bytes()
    path.write_bytes(whole[:-3])
    assert load(path.parent, tmp_path / "run") == 0
    said = capsys.readouterr().err
    assert "unfinished record" in said and "damaged" not in said
    assert curve(tmp_path / "run") == [(step, step) for step in range(4)]

    path.write_bytes(whole)
    assert load(path, tmp_path / "run") == 0
    written = (tmp_path / "run/events.jsonl").read_bytes()
    assert load(shutil.move(path.parent, tmp_path / "moved"), tmp_path / "run") == 0
    assert "Nothing new" in capsys.readouterr().out
    assert (tmp_path / "run/events.jsonl").read_bytes() == written
    assert curve(tmp_path / "run") == [(step, step) for step in range(5)]
    assert read(tmp_path / "run").counts["accepted"] == 5


def test_damage_in_the_middle_is_reported_and_the_rest_is_read(tool, tmp_path, capsys):
    path = WRITERS[tool](tmp_path / "old", range(5))
    content, at = bytearray(path.read_bytes()), list(READERS[tool](path, Report()))[-3][0]
    content[at + 20] ^= 1
    path.write_bytes(content)
    assert load(path, tmp_path / "run") == 0
    assert curve(tmp_path / "run") == [(0, 0), (1, 1), (3, 3), (4, 4)]
    assert f"warning: {path} is damaged from byte {at} to" in capsys.readouterr().err


def test_damage_anywhere_costs_only_the_records_that_it_touches(tool, tmp_path):
    chance = random.Random(0)
    texts = [chance.randbytes(chance.choice([5, 300, 40_000])).hex() for _ in range(12)]
    if tool == "wandb":
        path = wandb_log(tmp_path, [row(0, text=text) for text in texts])
    else:
        path = event_file(tmp_path, [summary(0, tag=text) for text in texts])
    whole, records = path.read_bytes(), list(READERS[tool](path, Report()))
    ends = [at for at, _ in records[1:]] + [len(whole)]
    for _ in range(40):
        start = chance.choice(records)[0] + chance.choice([0, 4, 6, 9, 30])
        end = min(start + chance.choice([1, 100, 50_000]), len(whole))
        content = whole[:start] + chance.choice([bytes, chance.randbytes])(end - start) + whole[end:]
        path.write_bytes(content)
        kept = [it for it, stop in zip(records, ends, strict=True) if content[it[0] : stop] == whole[it[0] : stop]]
        assert list(READERS[tool](path, report := Report())) == kept
        assert bool(report.damage or report.notes) == (kept != records)


def test_an_import_that_was_killed_anywhere_goes_on_from_there(tmp_path):
    pair = {
        "value": [{"tag": "loss", "simple_value": 7}, {"tag": "look", "image": {"encoded_image_string": picture(1)}}]
    }
    event_file(old := tmp_path / "old", [*scalars([0, 1, 2]), logs.Event(step=3, summary=pair)])
    event_file(old, [restart(2), *scalars([2], plus=10), logs.Event(step=3, summary=pair)], 1)
    assert load(old, tmp_path / "whole") == 0
    lines = (tmp_path / "whole/events.jsonl").read_bytes().splitlines(keepends=True)
    for count in range(len(lines) + 1):
        shutil.copytree(tmp_path / "whole/media", (run := tmp_path / f"run-{count}") / "media")
        (run / ".rankcast").mkdir()
        (run / ".rankcast/import-0.png").write_bytes(b"left behind")
        (run / "events.jsonl").write_bytes(b"".join(lines[:count]) + b"".join(lines[count : count + 1])[:-1])
        assert load(old, run) == 0
        assert curve(run) == [(0, 0), (1, 1), (2, 12), (3, 7)], count
        assert [it.path.read_bytes() for it in read(run).media("look")] == [picture(1)]
        assert read(run).counts["accepted"] == 8


def test_memory_does_not_grow_with_the_log(tmp_path):
    noise = random.Random(0).randbytes(1 << 19)
    events = [summary(step, tag="look", image={"encoded_image_string": picture(1) + noise}) for step in range(80)]
    with open(path := tmp_path / "events.out.tfevents.1", "wb") as file:
        file.writelines(frame(event.SerializeToString()) for event in events)
    assert load(event_file(tmp_path / "warm", scalars([0])), tmp_path / "first") == 0
    tracemalloc.start()
    try:
        assert load(path, tmp_path / "run") == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(read(tmp_path / "run").media("look")) == 80
    assert peak < path.stat().st_size / 4


def test_a_log_of_many_batches(tmp_path):
    expected = [(step, step if step % 1000 else math.inf) for step in range(11_000)]
    path = event_file(tmp_path / "old", [summary(step, tag="loss", simple_value=value) for step, value in expected])
    path.write_bytes((whole := path.read_bytes())[:-5000])
    assert load(path, tmp_path / "run") == 0
    path.write_bytes(whole)
    assert load(path, tmp_path / "run") == 0
    assert curve(tmp_path / "run") == expected
