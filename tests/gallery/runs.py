"""Small runs with real files in them, and their galleries."""

import json

from PIL import Image

from rankcast_core import runfolder
from rankcast_daemon.export.follow import export
from tests.support.folders import append, event


def picture(run_dir, key, step, image=None, name=None, **fields):
    """Save a picture, by default a flat one whose red is the step, and return its event."""
    image = image or Image.new("RGB", (8, 6), (step % 256, 0, 0))
    name = name or str(runfolder.key_folder(key) / f"step-{step:09}.png")
    (run_dir / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(run_dir / name, "PNG")
    return event("image", key, step, path=name, width=image.width, height=image.height, **fields)


def publish(run_dir, lines, **manifest):
    """Add events, pass them through the sink as a daemon would, and return the page's address."""
    assert export(append(run_dir, lines, **manifest), "gallery", {}) == 0
    return (run_dir / "index.html").as_uri()


def stored_rows(run_dir):
    """The rows in the feed, each with its series spelled out. Asserts that none is missing or doubled."""
    rows = []
    for chunk in sorted((run_dir / "gallery").glob("rows-*.js")):
        for line in chunk.read_text().splitlines():
            first, count, packed = json.loads(f"[{line.removeprefix('rankcast.rows(').removesuffix(');')}]")
            series, batch = json.loads(packed)
            assert (first, count) == (len(rows), len(batch))
            rows += [(*series[row[0]], *row[1:]) for row in batch]
    return rows
