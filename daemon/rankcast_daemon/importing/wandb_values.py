"""The values in a row of W&B's history. A path in one is untrusted, and must lie in the run's folder."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.runfolder import layout
from rankcast_core.schema import paths, tables
from rankcast_daemon.importing import values
from rankcast_daemon.importing.destination import Destination
from rankcast_daemon.importing.report import LeftOut
from rankcast_daemon.importing.wandb_staged import Staged
from rankcast_daemon.render.kinds.table import from_rows
from rankcast_daemon.render.result import File, Rendered

_FILE_BYTES = 1 << 30
_LONGEST_LIST = 1000
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_STAND_INS = ("Image", "Video", "Audio", "Html", "Object3D", "Molecule")
"""A table's file in the run has these words for media. The media are in an artifact, outside the run."""
_TYPES = {
    "html": "HTML pages",
    "plotly": "Plotly charts",
    "bokeh": "Bokeh charts",
    "object3D": "3D objects",
    "molecule": "molecules",
    "graph": "graphs",
    "joined-table": "joined tables",
    "partitioned-table": "partitioned tables",
    "incremental-table": "incremental tables",
}


def flatten(row: Mapping[str, Any], lead: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Names as `run.scalars` makes them. W&B's own, such as `_runtime`, are passed over."""
    for name, value in row.items():
        if not lead and name in ("_step", "_runtime", "_timestamp", "_wandb"):
            continue
        key = lead + values.sound_text(name)
        if type(value) is dict and not is_typed(value) and depth < limits.NESTING:
            yield from flatten(value, f"{key}/", depth + 1)
        else:
            yield key, value


def is_typed(value: Any) -> bool:
    """Whether it stands for a picture, a table or the like."""
    return type(value) is dict and type(value.get("_type")) is str


def number(value: Any) -> float | None:
    if isinstance(value, int | float) or value in _NOT_FINITE:
        return float(str(value)) if type(value) is int else float(value)  # as text, a huge integer gives infinity
    return None


class Values:
    """`files` is the folder that paths start from, in the run's `folder`."""

    def __init__(self, destination: Destination, folder: Path, files: Path) -> None:
        self._to, self._folder, self._files = destination, folder, files
        self.staged = Staged()

    def add(self, key: str, step: int, value: Any, stem: str) -> None:
        """Older clients do not name the files of a list of pictures. Those names begin with `stem`."""
        if (found := number(value)) is not None:
            self._to.scalar(key, step, found)
        elif type(value) is str:
            self._to.point(key, step, values.text, value)
        elif is_typed(value):
            self._typed(key, step, value, stem)
        elif type(value) is list and len(value) <= _LONGEST_LIST and all(map(is_typed, value)):
            for item in value:
                self._typed(key, step, item, stem)
        elif type(value) is list and len(value) <= 32 and None not in (numbers := list(map(number, value))):
            for index, item in enumerate(numbers):
                self.add(f"{key}_{index}", step, item, stem)
        elif value is not None:
            self._to.leave_out("lists" if type(value) is list else "malformed values")

    def _typed(self, key: str, step: int, value: dict[str, Any], stem: str) -> None:
        to, kind = self._to, value["_type"].removesuffix("-file")
        self._leave_out_overlays(value)
        if kind == "image":
            to.point(key, step, self._picture, value.get("path"), value.get("caption"))
        elif kind == "images/separated":
            count = min(count, _LONGEST_LIST) if type(count := value.get("count")) is int else 0
            old = [f"media/images/{stem}_{index}.{value.get('format', 'png')}" for index in range(count)]
            captions = iter(_list(value.get("captions")))
            for name in _list(value.get("filenames")) or old:
                to.point(key, step, self._picture, name, next(captions, None))
        elif kind == "images":  # one picture with all of them side by side
            caption = " | ".join(str(it) for it in _list(value.get("captions")) if it is not None)
            to.point(key, step, self._picture, f"media/images/{stem}.{value.get('format', 'jpg')}", caption)
        elif kind in ("videos", "audio") and "path" not in value:
            for item in _list(value.get(kind)) or [None]:
                to.point(key, step, self._clip if kind == "videos" else self._sound, item)
        elif kind in self._MAKERS:
            to.point(key, step, self._MAKERS[kind], self, value)
        else:
            to.leave_out(_TYPES.get(kind, f"values of the type {kind!r:.40}"))

    def _leave_out_overlays(self, value: dict[str, Any]) -> None:
        for overlay, what in (("boxes", "the boxes of pictures"), ("masks", "the masks of pictures")):
            self._to.leave_out(what, bool(value.get(overlay)) + sum(map(bool, _list(value.get(f"all_{overlay}")))))

    def _content(self, name: Any) -> bytes:
        if type(name) is not str or "://" in name:
            raise LeftOut("media that are only in artifacts")
        if not name.startswith(("media/", "media\\")):
            raise LeftOut("files outside the run's folder")
        for spelling in (name, name.replace("\\", "/")):  # the run may have been on Windows
            try:
                path = layout.inside(self._folder, self._files / paths.relative(spelling))
            except ValueError:
                raise LeftOut("files outside the run's folder") from None
            try:
                if path.is_file():
                    if path.stat().st_size > _FILE_BYTES:
                        raise LeftOut("files past 1 GiB")
                    return path.read_bytes()
            except OSError:
                raise LeftOut("unreadable files") from None
        raise LeftOut("missing files")

    def _picture(self, name: Any, caption: Any) -> Rendered:
        return values.picture(self._content(name), caption)

    def _clip(self, value: dict[str, Any]) -> Rendered:
        return values.clip(self._content(value.get("path")))

    def _sound(self, value: dict[str, Any]) -> Rendered:
        return values.sound(self._content(value.get("path")))

    def _histogram(self, value: dict[str, Any]) -> Rendered:
        counts = value["values"]
        if packed := value.get("packedBins"):
            return values.histogram([packed["min"] + packed["size"] * n for n in range(len(counts) + 1)], counts)
        return values.histogram(value["bins"], counts)

    def _table(self, value: dict[str, Any]) -> Rendered:
        stored = value if "data" in value else json.loads(self._content(value.get("path")))
        rows = [list(row) for row in stored["data"]]
        with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):  # the words stay, and are counted
            self._put_pictures(value, rows)
        columns = [
            [it for cell in column for it in (cell if type(cell) is list else [cell]) if it is not None]
            for column in zip(*rows, strict=True)
        ]
        rows = [list(map(_cell, row)) for row in rows]
        try:
            made = from_rows(stored["columns"], rows)
        except InvalidRecord:
            raise LeftOut("tables past the limits") from None
        for column in columns:
            if all(type(it) is File or it in _STAND_INS for it in column):
                words = sum(type(it) is str for it in column)
                self._to.leave_out("media in tables, which W&B stores outside the run", words)
        if type(whole := value.get("nrows")) is int and whole > len(rows):
            self._to.leave_out("rows of tables, which W&B stores outside the run", whole - len(rows))
        return made

    def _put_pictures(self, table: dict[str, Any], rows: list[list[Any]]) -> None:
        """In place of the word for each, as far as W&B's staged files are still there."""
        own, entries = self.staged.of(table)
        if own is None or (content := own.content()) is None:
            return
        count = size = 0
        for row, staged_row in zip(rows, json.loads(content)["data"], strict=False):
            for at, cell in enumerate(staged_row):
                is_picture = is_typed(cell) and cell["_type"] == "image-file" and row[at] == "Image"
                if not is_picture or (entry := entries.get(cell.get("path"))) is None:
                    continue
                if count == tables.PICTURES or size + entry.size > _FILE_BYTES:
                    return
                with contextlib.suppress(LeftOut):
                    if (made := values.picture(entry.content() or b"")).kind == "image" and made.file:
                        row[at], count, size = made.file, count + 1, size + len(made.file.content)
                        self._leave_out_overlays(cell)

    _MAKERS: Mapping[str, Any] = {"video": _clip, "audio": _sound, "histogram": _histogram, "table": _table}


def _list(value: Any) -> list[Any]:
    return value if type(value) is list else []


def _cell(cell: Any) -> Any:
    text = json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell
    return values.sound_text(text) if type(text) is str else text
