"""The lines of `events.jsonl`, which every sink is made from.

Each line is one strict-JSON object. NaN and the infinities are the strings "NaN", "Infinity" and "-Infinity" in
`value`. Readers skip a damaged line, and treat a last line without its newline as not written yet.
"""

import json
import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rankcast_core import limits
from rankcast_core.runfolder import layout
from rankcast_core.schema import paths
from rankcast_core.schema.kinds import FALLBACKS

MEDIA_KINDS = frozenset({"image", "video", "segmentation", "audio", "graph"})
REPLACE = "replace"
LATE = "late"

_LONGEST_LINE = 256 << 20
_decode = json.JSONDecoder().decode
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened in a run, as a sink receives it. Ignore kinds that you do not know.

    | `kind` | Where its content is |
    |---|---|
    | `launch` | `data`: `id`, `world_size`, `resume_step` (None, or the step at which it takes over). It may repeat |
    | `rank` | `data`: how one rank ended, as in `run.json`: `rank`, `host`, `pid`, `outcome`, `last_step`, `error` |
    | `end` | `data["outcome"]`, after the launch's points. It is written again if a lost rank comes back |
    | `alert` | `data["alert"]`: `id` and the fields of `History.alerts`. It is written again when it changes |
    | `system` | `data`: `host`, `figures` (numbers by name), and `rank` unless they are the host's |
    | `environment` | `data`: `host`, `rank`, and `environment`, as in `History.environment`. It has the command line |
    | `config` | `data["config"]`: hyperparameters to merge, by top-level name, over those so far |
    | `scalar` | `value`; `data`: `reduce` and `weight`, left out when they are "mean" and `ranks` |
    | `histogram` | `data`: `edges`, `counts`, `nonfinite`, `outside`, `min`, `max`, `sum`, `sum_squares` |
    | `text` | `data["text"]` |
    | `image` | `path`, a PNG; `data`: `width`, `height`, and perhaps `captions`, or an overview's `keys` |
    | `video` | `path`, a GIF or MP4; `files["gif"]` beside an MP4; `data`: `width`, `height`, `frames`, `fps` |
    | `segmentation` | as `image`, and `files["masks"]`, an `.npz` of the images and class ids |
    | `audio` | `path`, a WAV; `data`: `sample_rate`, `channels`, `frames` |
    | `graph` | `path`, a GraphDef; `data["text"]`, a summary of the modules |
    | `table` | `path`, a JSON file; `files`, its pictures; `data`: `columns`, `row_count`. Falls back to `text` |
    | `confusion` | `files["counts"]`, an `.npz`. Falls back to `image`. Even a late one is of the whole sum |
    | `kept` | `path`, an `.npz` of one batch of `run.keep`; `data["rank"]`; perhaps `files["picture"]`, a PNG |
    | `missing` | stands for an event whose file has been deleted from the run folder |
    | `hidden` | stands for a superseded or late point, if the sink has set `curve_points_only` |

        points = [(event.key, event.step, event.value) for event in events if event.kind == "scalar"]
    """

    kind: str
    launch: int
    """Which start of the job wrote it, from 1."""
    time: float
    key: str = ""
    step: int = 0
    ranks: int = 0
    """How many ranks contributed."""
    revision: str = ""
    """Empty for a new point. "replace" corrects the key's newest point. "late" is a part of an older point."""
    value: float | None = None
    path: Path | None = None
    files: Mapping[str, Path] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    # What `cuts` needs of a point. `docs/formats.md` describes both.
    order: tuple[int, ...] = field(default=(), repr=False, compare=False)
    beside: int = field(default=0, repr=False, compare=False)


def json_number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def encode(fields: Mapping[str, Any]) -> bytes:
    """One line. `fields` has `Event`'s names, with `data` spread among them and paths relative to the run folder."""
    return _encode(fields).encode() + b"\n"


def decode(line: bytes, run_dir: Path) -> Event | None:
    """The event on this line, or None if the line is damaged."""
    try:
        data = _decode(line.decode())
        data.pop("seq", None)
        value, path, files = data.pop("value", None), data.pop("path", None), data.pop("files", None)
        event = Event(
            data.pop("kind"),
            data.pop("launch"),
            float(data.pop("time")),
            data.pop("key", ""),
            data.pop("step", 0),
            data.pop("ranks", 0),
            data.pop("revision", ""),
            None if value is None else float(value),
            None if path is None else run_dir / paths.relative(path),
            {role: run_dir / paths.relative(name) for role, name in files.items()} if files else {},
            data,
            tuple(map(int, data.pop("order", ()))),
            int(data.pop("beside", 0)),
        )
        return event if _is_whole(as_known(event)) else None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None


def _is_whole(event: Event) -> bool:
    if not (
        type(event.kind) is type(event.key) is type(event.revision) is str
        and type(event.launch) is type(event.step) is type(event.ranks) is int
        and abs(event.step) <= limits.STEP
        and math.isfinite(event.time)
    ):
        return False
    data = event.data
    if event.kind == "scalar":
        return event.value is not None and type(data.get("weight", 1)) in (int, float)
    if event.kind == "histogram":
        edges, counts = data["edges"], data["counts"]
        numbers = all(type(n) in (int, float) for n in (*edges, *counts, data["nonfinite"]))
        return numbers and (len(edges) == len(counts) + 1 or edges == counts == [])
    if event.kind == "text":
        return type(data["text"]) is str
    if event.kind == "config":
        return type(data["config"]) is dict
    if event.kind == "launch":
        return type(data.get("resume_step")) in (int, type(None))
    return event.path is not None or event.kind not in MEDIA_KINDS


def as_known(event: Event, known: Container[str] = ()) -> Event:
    """An event of a newer kind as the text or picture that stands in for it, unless its kind is among `known`."""
    return replace(event, kind=FALLBACKS[event.kind]) if event.kind in FALLBACKS and event.kind not in known else event


def scan(
    run_dir: Path, start: int = 0, end: float = math.inf, skip: tuple[bytes, ...] = ()
) -> Iterator[tuple[Event | None, int]]:
    """Each whole line from byte `start` to `end`, as its event (None if damaged) and the offset after it.

    Lines that begin with one of `skip` are passed over.
    """
    try:
        file = open(run_dir / layout.EVENTS, "rb")  # noqa: SIM115
    except FileNotFoundError:
        return
    with file:
        file.seek(start)
        while start < end and (line := file.readline(_LONGEST_LINE)):
            if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
                return
            start += len(line)
            if not line.startswith(skip):
                yield decode(line, run_dir), start
