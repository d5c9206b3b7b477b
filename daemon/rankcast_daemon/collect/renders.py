"""Handing a run's sealed groups to the render pool."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rankcast_daemon.collect.groups import CONTENT, RANK, Group, Track
from rankcast_daemon.collect.launches import Launch
from rankcast_daemon.collect.ledger import Ledger
from rankcast_daemon.collect.pool import Job, Pool

_ON_A_SHEET = ("images", "video", "segmentation")


class Renders:
    def __init__(self, ledger: Ledger, pool: Pool, run_dir: Path, files: Path, on_result: Callable[[], None]) -> None:
        self._ledger, self._pool, self._run_dir, self._files = ledger, pool, run_dir, files
        self._on_result = on_result
        self._overviews: dict[Group, tuple[Launch, Track, int | None]] = {}

    @property
    def backlog(self) -> int:
        return self._pool.backlog(self._files)

    def submit(self, now: float, next_event: int, written_until: int) -> None:
        """Call with the ledger committed. An overview waits until its step's pictures are in the run folder."""
        sealed, self._ledger.to_render = self._ledger.to_render, []
        for launch, track, group in sealed:
            if track.kind == "overview":
                self._overviews[group] = (launch, track, None)
            else:
                self._submit(launch, track, group, now)
        for group, (launch, track, after) in list(self._overviews.items()):
            if after is None and not _has_pictures_under_way(launch, group.step):
                self._overviews[group] = (launch, track, next_event)
            elif after is not None and written_until >= after:
                del self._overviews[group]
                self._submit(launch, track, group, now)

    def _submit(self, launch: Launch, track: Track, group: Group, now: float) -> None:
        order = {
            "kind": track.kind,
            "key": track.key,
            "step": group.step,
            "parts": [(part[RANK], name) for part in group.ordered_parts() for name, _ in part[CONTENT]],
        }
        if track.kind == "overview":
            order |= {"run_dir": str(self._run_dir), "launch": launch.number, "overviews": [*launch.tracks["overview"]]}

        def done(result: dict[str, Any]) -> None:
            group.result = result
            self._on_result()

        self._pool.submit(Job(self._files, order, done, now))

    def cancel(self) -> None:
        self._pool.cancel(self._files)


def _has_pictures_under_way(launch: Launch, step: int) -> bool:
    tracks = [track for track in launch.busy if track.kind in _ON_A_SHEET]
    return any(group.step == step for track in tracks for group in (*track.sealed, *track.open.values()))
