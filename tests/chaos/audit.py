"""Holds the run folder and TensorBoard against the ranks' journals."""

import hashlib
import io
import itertools
import json
import os
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

import rankcast
from rankcast_core.spool.folders import Spool
from tests.chaos import plan
from tests.support.tensorboard import Reader

KEYS = ("loss", "tokens", "tiles", "note")


def audit(job):
    """Returns figures. Raises `AssertionError` for any record that is lost, doubled, out of order or wrong."""
    written = _written(job.run_dir)
    points, members, figures = _expected(job.launches, written)
    for key in KEYS:
        _compare(f"events.jsonl, {key}", written[key], points[key])

    history, board = rankcast.read(job.run_dir), Reader(job.run_dir)
    visible = {key: [point[1:] for point in points[key] if not _is_superseded(job, *point[:2])] for key in KEYS}
    visible["val"] = _evaluated(job, written["val"])
    figures["records"] += len(written["val"])
    for key, unit in (("loss", 1), ("tokens", plan.TOKENS), ("val", 1)):
        curve = [(step * unit, ranks, value) for step, ranks, value in visible[key]]
        _compare(f"read, {key}", [(p.step, p.ranks, p.value) for p in history.scalars(key)], curve)
        _compare(f"TensorBoard, {key}", board.scalars(key), [(s, float(np.float32(v))) for s, _, v in curve])
    for key, sign in (("loss", 1), ("minus", -1)):
        _check_ranks(history, key, sign, [point for point in members["loss"] if not _is_superseded(job, *point[:2])])
    _compare("read, tiles", [(p.step, p.ranks, _pixels(p.path)) for p in history.media("tiles")], visible["tiles"])
    _compare("read, note", [(p.step, p.ranks, p.text) for p in history.texts("note")], visible["note"])
    pictures = [(step, _pixels(io.BytesIO(png))) for step, png in board.images("tiles")]
    _compare("TensorBoard, tiles", pictures, [point[::2] for point in visible["tiles"]])
    _compare("TensorBoard, note", board.texts("note"), [point[::2] for point in visible["note"]])

    stored = job.run_dir / "rank-values.f32"
    gathered = sum(ranks > 1 for key in ("loss", "minus", "tokens") for _, _, ranks, _ in written[key])
    size = stored.stat().st_size if stored.exists() else 0
    assert size == 4 * plan.RANKS * gathered, f"{size} bytes of ranks' values for {gathered} points"

    files = len(list((job.run_dir / "media" / "tiles").glob("*.png")))
    assert files == len(points["tiles"]), f"{files} picture files for {len(points['tiles'])} pictures"
    counts = {"accepted": figures["records"], "dropped": 0, "rejected": 0, "late": 0, "failed": 0}
    assert history.counts == counts, f"run.json counts {history.counts}, the journals {counts}"
    left = [name for folder in Spool.find().folders for name in os.listdir(folder)]
    assert not left, f"left in the spool: {left}"
    return dict(figures, launches=len(job.launches), points=sum(map(len, points.values())))


def _check_ranks(history, key, sign, members):
    """Each rank's own value, and the extremes. A higher rank always has a larger number."""
    rows = [
        (step, [sign * plan.number(launch, rank, step) if rank in ranks else None for rank in range(plan.RANKS)])
        for launch, step, ranks in members
    ]
    steps, values = history.by_rank(key)
    _compare(f"by_rank, {key}", list(zip(steps.tolist(), values.tolist(), strict=True)), rows)
    ends = [(ranks[0], ranks[-1])[::sign] for *_, ranks in members]
    extremes = [(low, high, row[low], row[high]) for (low, high), (_, row) in zip(ends, rows, strict=True)]
    _compare(f"extremes, {key}", [(p.min_rank, p.max_rank, p.min, p.max) for p in history.scalars(key)], extremes)


def _evaluated(job, written):
    """The evaluator's points that should show. Only a launch that resumed after it had ended cuts them."""
    count = int((job.folder / "evaluated").read_text()) if job.evaluated_until else 0
    _compare("events.jsonl, val", written, [(1, step, 1, step) for step in range(count)])
    return [point[1:] for point in written if not _is_superseded(job, job.evaluated_until, point[1])]


def _written(run_dir):
    """By key, each line's (launch, training step, ranks, content), read without rankcast."""
    found = defaultdict(list)
    for event in map(json.loads, (run_dir / "events.jsonl").read_bytes().splitlines()):
        if "key" in event:
            step, rest = divmod(event["step"], plan.TOKENS if event["key"] == "tokens" else 1)
            assert not rest, event
            content = _pixels(run_dir / event["path"]) if "path" in event else event.get("text", event.get("value"))
            found[event["key"]].append((event["launch"], step, event["ranks"], content))
    return found


def _expected(launches, written):
    """The points that the journals call for. A record in doubt may be in its point or not, but only whole."""
    found = {(key, *point) for key, points in written.items() for point in points}
    points, members, figures = defaultdict(list), defaultdict(list), Counter(records=0, in_doubt=0)
    for launch in launches:
        sure, doubtful = defaultdict(list), defaultdict(list)
        for rank in range(plan.RANKS):
            for key, step, outcome in launch.outcomes(rank):
                assert outcome != plan.REFUSED, f"rank {rank} dropped {key} at step {step}"
                (sure if outcome == plan.ACCEPTED else doubtful)[key, step].append(rank)
                figures["in_doubt"] += outcome == plan.ASKED
        for key, step in sorted({*sure, *doubtful}):
            choices = [sorted(sure[key, step] + extra) for extra in _subsets(doubtful[key, step])]
            possible = (r for r in choices if r and (key, *_point(key, launch.number, step, r)) in found)
            if ranks := next(possible, choices[0]):
                points[key].append(_point(key, launch.number, step, ranks))
                members[key].append((launch.number, step, ranks))
                figures["records"] += len(ranks)
    return points, members, figures


def _subsets(items):
    return [list(subset) for size in range(len(items) + 1) for subset in itertools.combinations(items, size)]


def _point(key, launch, step, ranks):
    if key in ("loss", "tokens"):
        content = sum(plan.number(launch, rank, step) for rank in ranks) / len(ranks)
    elif key == "tiles":
        content = _digest(np.concatenate([plan.tile(launch, rank, step) for rank in ranks], axis=1))
    else:
        content = "\n\n".join(plan.note(launch, rank, step) for rank in ranks)
    return launch, step, len(ranks), content


def _pixels(file: Path | io.BytesIO):
    with Image.open(file) as image:
        return _digest(np.asarray(image.convert("RGB")))


def _digest(pixels):
    return f"{pixels.shape} {hashlib.sha256(pixels.tobytes()).hexdigest()[:16]}"


def _is_superseded(job, launch, step):
    return any(it.number > launch and it.resume_step is not None and it.resume_step <= step for it in job.launches)


def _compare(what, found, expected):
    for index, (one, other) in enumerate(itertools.zip_longest(found, expected)):
        assert one == other, f"{what}: point {index} is {one}, not {other} ({len(found)} for {len(expected)} in all)"
