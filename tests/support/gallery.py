"""Small runs with real files in them, and their galleries."""

import json
import wave

from PIL import Image

from rankcast_core.runfolder import layout
from rankcast_daemon.export.feeder import export
from tests.support.folders import append, event


def picture(run_dir, key, step, image=None, name=None, **fields):
    """Save a picture, by default a flat one whose red is the step, and return its event."""
    image = image or Image.new("RGB", (8, 6), (step % 256, 0, 0))
    name = name or str(layout.key_folder(key) / f"step-{step:09}.png")
    (run_dir / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(run_dir / name, "PNG")
    return event("image", key, step, path=name, width=image.width, height=image.height, **fields)


def table(run_dir, key, step, columns, rows, row_ranks=None, name=None, **fields):
    """Save a table, and return its event. A cell that is an image becomes a picture."""
    name, files = name or str(layout.key_folder(key) / f"step-{step:09}.json"), {}
    (run_dir / name).parent.mkdir(parents=True, exist_ok=True)

    def saved(image):
        role = f"cell-{len(files)}"
        files[role] = f"{name}.{role}.png"
        image.save(run_dir / files[role])
        return {"picture": role}

    content = {"columns": columns, "rows": rows, "row_ranks": row_ranks or [0] * len(rows)}
    (run_dir / name).write_text(json.dumps(content, default=saved))
    return event("table", key, step, path=name, files=files, text="", columns=columns, row_count=len(rows), **fields)


def sound(run_dir, key, step, seconds):
    run_dir.mkdir(parents=True, exist_ok=True)
    with wave.open(str(run_dir / f"{key}-{step}.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(int(16000 * seconds)))
    return event("audio", key, step, path=f"{key}-{step}.wav")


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
