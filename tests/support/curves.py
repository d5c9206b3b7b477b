"""Runs with curves of several ranks and system figures, and the server's binary answers."""

import json

import numpy as np

from rankcast_core.runfolder import events, layout, rank_values
from tests.support.folders import launch, scalar


def curve(key, values, steps=None, **fields):
    pairs = zip(range(len(values)) if steps is None else steps, values, strict=True)
    return [scalar(key, int(step), float(value), **fields) for step, value in pairs]


def world(size):
    return launch(1) | {"world_size": size}


def ranked(run_dir, key, matrix, every=1):
    """Store steps × ranks, perhaps masked, and return the lines. Only each `every`th step has all its ranks' values."""
    matrix, lines = np.ma.asarray(matrix).astype(np.float32), []
    run_dir.mkdir(parents=True, exist_ok=True)
    with open(run_dir / layout.RANK_VALUES, "ab") as file:
        for step, row in enumerate(matrix):
            ranks, values = np.flatnonzero(~np.ma.getmaskarray(row)), row.compressed().astype(float)
            fields = {"ranks": len(ranks)}
            for name, at in (("min", values.argmin()), ("max", values.argmax())):
                fields |= {name: events.json_number(float(values[at])), f"{name}_rank": int(ranks[at])}
            if step % every == 0:
                fields["values_at"] = file.tell() // 4
                file.write(rank_values.pack_matrix(ranks.tolist(), values[:, None], matrix.shape[1]))
            lines.append(scalar(key, step, float(values.mean()), **fields))
    return lines


def figures(host, time, found, rank=None):
    whose = {"host": host} if rank is None else {"host": host, "rank": rank}
    return {"kind": "system", "launch": 1, "time": time, **whose, "figures": found}


def unpacked(reply):
    """For each run and key, its lines, with their arrays."""
    assert reply.status == 200, reply.body
    start = 4 + int.from_bytes(reply.body[:4], "little")
    answers = json.loads(reply.body[4:start])
    for line in (line for lines in answers for line in lines):
        for name, (kind, offset, length) in line.pop("arrays").items():
            line[name] = np.frombuffer(reply.body, {"f32": "<f4", "f64": "<f8"}[kind], length, start + offset)
    return answers
