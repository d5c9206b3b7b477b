"""Run folders written by hand, for testing what reads them."""

import json
import random
from pathlib import Path

from rankcast_core.runfolder import events, layout
from rankcast_daemon.store import row_lines


def event(kind, key="", step=0, launch=1, **fields):
    return {"kind": kind, "key": key, "step": step, "launch": launch, "time": 1000.0 + step, "ranks": 1} | fields


def scalar(key, step, value, **fields):
    return event("scalar", key, step, value=events.json_number(value), **fields)


def histogram(key, step, edges, counts, nonfinite=0, **fields):
    return event("histogram", key, step, edges=edges, counts=counts, nonfinite=nonfinite, **fields)


def launch(number, resume_step=None):
    return event("launch", launch=number, id=f"launch-{number}", world_size=1, resume_step=resume_step)


def resumed(number, resume_step):
    """As the daemon writes it today. `launch` gives the first release's form."""
    return launch(number, resume_step) | {"cut": "moment"}


def training(number, steps):
    """A launch's points under keys that count steps, tokens and epochs of ten steps."""
    calls = [
        (key, at, step)
        for step in steps
        for key, at in (("loss", step), ("tokens", 4096 * step), ("epoch", step // 10))
        if key != "epoch" or step % 10 == 9
    ]
    return [
        scalar(key, at, number, launch=number, order=[0, index], time=1000.0 + step)
        for index, (key, at, step) in enumerate(calls, 1)
    ]


def as_lines(outbox_events):
    """What the collector would write for these events, parsed again."""
    text = b"".join(
        row_lines.encode(it | {"seq": 0}, 0) if it["kind"] == "scalars" else events.encode(it) for it in outbox_events
    )
    return [json.loads(line) for line in text.splitlines()]


def append(run_dir, lines, **manifest):
    """Add events to a run folder, and set fields of its manifest."""
    run_dir.mkdir(parents=True, exist_ok=True)
    with open(run_dir / layout.EVENTS, "ab") as file:
        file.writelines(map(events.encode, lines))
    layout.write_manifest(run_dir, layout.read_manifest(run_dir) | manifest)
    return run_dir


def tangle(seed, length=300):
    """Events of every kind with corrections, late parts, steps that go back and interleaved resumed launches."""
    rng = random.Random(seed)
    lines = [launch(1), launch(2, 25), launch(3, 32)]
    for i in range(length):
        step = rng.randrange(40) if rng.random() < 0.3 else i * 40 // length
        shared = {"launch": rng.randint(1, 3), "revision": rng.choice(["", "", "replace", "late"])}
        shared["ranks"] = rng.randint(shared["revision"] != "late", 3)
        reduce = rng.choice(["mean", "sum", "min", "max"])
        value = rng.choice([rng.random(), rng.random(), rng.randrange(9), float("nan"), float("inf")])
        weight = rng.choice([{}, {"weight": rng.randrange(3)}])
        low = rng.randrange(3)
        kind = rng.choice(["image", "video"])
        choices = [
            scalar(reduce, step, value, reduce=reduce, **weight, **shared),
            scalar("mean", step, value, **weight, **shared),
            event("text", "note", step, text=f"line {i}", **shared),
            histogram("grad", step, [low, low + 1, low + 2], [rng.randrange(9), 4], i % 2, **shared),
            event(kind, "view", step, path=f"media/view/{i}.png", **shared),
        ]
        lines.append(rng.choice(choices))
    return lines


FOLD_VECTORS = json.loads((Path(__file__).parents[1] / "vectors/folds.json").read_text())
"""Cases for every reader. `point` and `late_part` are each a value and its weight."""


def fold_vectors():
    """Events with a key for each vector, and the value that each key must end with."""
    lines = [
        event("scalar", f"case{index}", value=case[role][0], weight=case[role][1], reduce=case["reduce"], revision=how)
        for index, case in enumerate(FOLD_VECTORS)
        for role, how in (("point", ""), ("late_part", "late"))
    ]
    return lines, {f"case{index}": float(case["folded"]) for index, case in enumerate(FOLD_VECTORS)}
