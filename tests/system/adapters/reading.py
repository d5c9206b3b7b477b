"""Short forms for what these tests read back."""

import io
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import rankcast


def curve(folder, key):
    return [(point.step, point.value) for point in rankcast.read(folder).scalars(key)]


def steps(items):
    return [item.step for item in items]


def launches(folder):
    return json.loads(Path(folder, "run.json").read_text())["launches"]


def pixels(source):
    """H,W,3 integers from a file or from encoded bytes."""
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        return np.asarray(image.convert("RGB")).astype(int)


def have_same_weights(one, other):
    ours, theirs = one.state_dict(), other.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)
