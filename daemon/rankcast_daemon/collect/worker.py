"""A render worker's process: the shell of files and pipes around the pure renderers."""

from __future__ import annotations

import contextlib
import mmap
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgpack

from rankcast_core import events, runfolder
from rankcast_core.errors import FormatError

if TYPE_CHECKING:
    from rankcast_core.parcel import Parcel
    from rankcast_daemon.render.result import Rendered

_OVERVIEW_BYTES = 256 << 20
"""How far back in `events.jsonl` an overview looks for its step's pictures."""


def main() -> None:
    # A signal to the whole job must leave us to finish. We end when the daemon closes our input.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(10)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("900")  # when memory runs out, lose a picture and not the job
    replies = os.dup(1)
    os.dup2(2, 1)
    for line in sys.stdin.buffer:
        ticket = Path(os.fsdecode(bytes.fromhex(line.decode())))
        # If the result cannot be stored, the ticket does not become one, and the pool tries again later.
        with contextlib.suppress(OSError):
            order = msgpack.unpackb(ticket.read_bytes(), unicode_errors="surrogateescape")
            ticket.write_bytes(msgpack.packb(perform(order, ticket), unicode_errors="replace"))
        try:
            os.write(replies, b".")
        except BrokenPipeError:
            return


def perform(order: dict[str, Any], ticket: Path) -> dict[str, Any]:
    """Render one group, and stage its files beside the ticket. Raises `OSError` if they cannot be stored."""
    parts, failures = [], []
    for rank, name in order["parts"]:
        try:
            parts.append((rank, _open(ticket.parent / name)))
        except (FileNotFoundError, ValueError) as error:
            failures.append(f"rank {rank}: {error}")
    try:
        rendered = _render(order, parts) if parts else None
    except Exception as error:
        rendered = None
        failures += [str(error) if isinstance(error, ValueError) else repr(error)] * len(parts)
    if rendered is None:
        return {"event": None, "hints": {}, "failures": failures}
    event = {"kind": rendered.kind} | rendered.data
    if rendered.file is not None:
        event |= {"path": rendered.path, "staged": _stage({"": rendered.file} | rendered.extras, ticket)}
    return {"event": event, "hints": rendered.hints, "failures": failures + rendered.failures}


def _stage(files: dict[str, Any], ticket: Path) -> dict[str, tuple[str, int]]:
    paths = {role: ticket.with_name(f"{ticket.name}-{role}{file.suffix}") for role, file in files.items()}
    try:
        return {role: (path.name, path.write_bytes(files[role].content)) for role, path in paths.items()}
    except OSError:
        for path in paths.values():
            path.unlink(missing_ok=True)
        raise


def _open(path: Path) -> Parcel:
    from rankcast_core import parcel

    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < 1 << 20:  # a thousand ranks' maps would use up our descriptors
            return parcel.unpack(memoryview(file.read()))
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        return parcel.unpack(memoryview(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)))


def _render(order: dict[str, Any], parts: list[tuple[int, Parcel]]) -> Rendered:
    if order["kind"] != "overview":
        from rankcast_daemon.render import render

        return render(order["kind"], order["key"], order["step"], parts)
    from rankcast_daemon.render.overview import render_overview

    found = _pictures(Path(order["run_dir"]), order["launch"], order["step"])
    for name in order["overviews"]:
        found.pop(name, None)
    keys = parts[-1][1].options.get("keys")
    pictures = sorted(found.items()) if keys is None else [(key, found[key]) for key in keys if key in found]
    if not pictures:
        raise FormatError(f"none of its pictures was logged at step {order['step']}; log them at the same step")
    return render_overview(order["step"], pictures, parts[-1][1].options.get("path"))


def _pictures(run_dir: Path, launch: int, step: int) -> dict[str, Path]:
    """The latest picture of each key at this step."""
    found: dict[str, Path] = {}
    mark = f'"launch":{launch},"step":{step},'.encode()
    with open(run_dir / runfolder.EVENTS, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _OVERVIEW_BYTES, 0))
        for line in file:
            event = events.decode(line, run_dir) if mark in line and b'"path"' in line else None
            if event is None or event.path is None or event.kind not in ("image", "segmentation", "video"):
                continue
            if event.step == step and (event.revision != events.LATE or event.key not in found):
                found[event.key] = runfolder.inside(run_dir, event.files.get("gif", event.path))
    return found
