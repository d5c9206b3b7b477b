"""A render worker's process: it reads orders and their parcels, calls the renderers and stores the results."""

from __future__ import annotations

import contextlib
import mmap
import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgpack

from rankcast_core.faults import fault_point
from rankcast_core.io import removal
from rankcast_core.runfolder import layout
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.render.result import Rendered

if TYPE_CHECKING:
    from rankcast_core.protocol.parcel import Parcel


def main() -> None:
    # A signal to the whole job must not stop a render. A worker ends when the daemon closes its input.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(10)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("900")  # when memory runs out, lose a picture and not the job
    replies = os.dup(1)
    os.dup2(2, 1)
    for line in sys.stdin.buffer:
        ticket = Path(os.fsdecode(bytes.fromhex(line.decode())))
        # The results follow the orders in their file, the ticket. If they cannot, the pool tries again later.
        with contextlib.suppress(OSError), open(ticket, "r+b") as file:
            orders = msgpack.unpackb(file.read(), unicode_errors="surrogateescape")
            file.write(msgpack.packb(_perform_some(orders, ticket), unicode_errors="replace"))
        try:
            os.write(replies, b".")
        except BrokenPipeError:
            return


def _perform_some(orders: list[dict[str, Any]], ticket: Path) -> list[dict[str, Any]]:
    """The results of the first orders. Slow ones are cut short, so that other runs and workers get their turn."""
    results, deadline, folder = [], time.process_time() + TIMEOUTS.render_turn, str(ticket.parent)
    for index, order in enumerate(orders):
        try:
            results.append(perform(order, folder, f"{ticket.name}-{index}"))
        except OSError:  # The disk is full. Those that did fit will make room.
            break
        if time.process_time() > deadline:
            break
    return results


def perform(order: dict[str, Any], folder: str, stem: str) -> dict[str, Any]:
    """Render one point, and stage its files under names that begin with `stem`. Raises `OSError` if they cannot be."""
    parts, failures = [], []
    for rank, name in order["parts"]:
        try:
            parts.append((rank, _open(f"{folder}/{name}")))
        except (FileNotFoundError, ValueError) as error:
            failures.append(f"rank {rank}: {error}")
    if not parts:
        return {"event": None, "hints": {}, "failures": failures}
    try:
        rendered = _render(order, parts)
    except Exception as error:
        cause = str(error) if isinstance(error, ValueError) else repr(error)
        return {"event": None, "hints": {}, "failures": failures + [cause] * len(parts)}
    event = {"kind": rendered.kind} | rendered.data
    if rendered.file is not None:
        event |= {"path": rendered.path, "staged": _stage({"": rendered.file} | rendered.extras, folder, stem)}
    return {"event": event, "hints": rendered.hints, "failures": failures + rendered.failures}


@fault_point("stage a file")
def _stage(files: dict[str, Any], folder: str, stem: str) -> dict[str, tuple[str, int]]:
    paths = {role: Path(folder, f"{stem}_{role}{file.suffix}") for role, file in files.items()}
    try:
        return {role: (path.name, path.write_bytes(files[role].content)) for role, path in paths.items()}
    except OSError:
        removal.remove(paths.values())
        raise


def _open(path: str) -> Parcel:
    from rankcast_core.protocol import parcel

    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < 1 << 20:  # a thousand ranks' maps would use up our descriptors
            return parcel.unpack(memoryview(file.read()))
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        return parcel.unpack(memoryview(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)))


@fault_point("render")
def _render(order: dict[str, Any], parts: list[tuple[int, Parcel]]) -> Rendered:
    from rankcast_daemon.render.kinds import render

    pictures = None
    if "pictures" in order:
        run_dir = Path(order["run_dir"])
        pictures = {key: layout.inside(run_dir, run_dir / name) for key, name in order["pictures"]}
    return render(order["kind"], order["key"], order["step"], parts, pictures)
