"""Handing a run's sealed points to the render pool."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from rankcast_core.runfolder import layout
from rankcast_core.runfolder.events import LATE, REPLACE
from rankcast_core.schema.confusion import CONFUSION, COUNTS
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import PendingPoint, RenderResult
from rankcast_daemon.aggregate.tracks import Track
from rankcast_daemon.render.pool import Job, Pool
from rankcast_daemon.server.publisher import Publisher
from rankcast_daemon.store.picture_index import PictureIndex

_OVERVIEW = "overview"
_LEAST_PARCEL_BYTES = 4096
"""What a tiny parcel counts for, so that a thousand ranks' do not all go in one batch."""


class RenderQueue:
    def __init__(self, publisher: Publisher, pool: Pool, on_result: Callable[[], None]) -> None:
        self._publisher, self._pool, self._files, self._on_result = publisher, pool, publisher.inbox.files, on_result
        self._index = PictureIndex(publisher.run_dir)
        self._waiting: dict[PendingPoint, tuple[Launch, Track, int | Future[Any] | None]] = {}
        """Overviews and late parts of confusion matrices, which build on files of their step. Each waits in turn for
        those to be rendered (None), for the events before a number to be written, and for the index to name them."""

    @property
    def backlog(self) -> int:
        return self._pool.backlog(self._files)

    def submit(self, now: float) -> None:
        """Call with the run's state committed."""
        publisher = self._publisher
        for launch, track, point in publisher.state.take_renders():
            if track.kind == _OVERVIEW or (track.kind == CONFUSION and point.revision == LATE):
                self._waiting[point] = launch, track, None
            else:
                self._submit(track, point, now)
        for point, (launch, track, awaited) in list(self._waiting.items()):
            is_overview = track.kind == _OVERVIEW
            if awaited is None:
                if not _has_pictures_under_way(launch, point.step) if is_overview else track.sealed[0] is point:
                    self._waiting[point] = launch, track, publisher.inbox.next_event
            elif isinstance(awaited, int) and publisher.written_until >= awaited:
                find = self._index.at if is_overview else partial(self._index.counts, key=track.key)
                self._waiting[point] = (
                    launch,
                    track,
                    publisher.io_thread.submit(partial(find, launch.number, point.step)),
                )
            elif isinstance(awaited, Future) and awaited.done():
                del self._waiting[point]
                (self._submit_overview if is_overview else self._submit_late_counts)(launch, track, point, awaited, now)

    def _submit_overview(
        self, launch: Launch, track: Track, point: PendingPoint, lookup: Future[Any], now: float
    ) -> None:
        found = {} if lookup.exception() else lookup.result()
        pictures = [item for item in found.items() if item[0] not in launch.tracks[_OVERVIEW]]
        self._submit(track, point, now, run_dir=str(self._publisher.run_dir), pictures=pictures)

    def _submit_late_counts(
        self, _: Launch, track: Track, point: PendingPoint, lookup: Future[Any], now: float
    ) -> None:
        """With the earlier counts it is the whole sum. At the key's newest step, that is a correction for all sinks."""
        # If the lookup failed, a path that is no file makes the picture say that it lacks the earlier counts.
        path, is_newest = (layout.MEDIA, False) if lookup.exception() else lookup.result()
        earlier = {"run_dir": str(self._publisher.run_dir), "pictures": [(COUNTS, path)]} if path else {}
        self._submit(track, point, now, REPLACE if is_newest else None, **earlier)

    def _submit(self, track: Track, point: PendingPoint, now: float, revision: str | None = None, **more: Any) -> None:
        parts = [(part.rank, name) for part in point.ordered_parts() for name, _ in part.content]

        def done(result: dict[str, Any]) -> None:
            point.rendered, point.revision = RenderResult(**result), revision or point.revision
            self._on_result()

        order = {"kind": track.kind, "key": track.key, "step": point.step, "parts": parts}
        size = sum(max(size, _LEAST_PARCEL_BYTES) for _, size in point.files())
        self._pool.submit(Job(self._files, order | more, done, now, size))

    def cancel(self) -> None:
        self._pool.cancel(self._files)


def _has_pictures_under_way(launch: Launch, step: int) -> bool:
    tracks = [track for track in launch.busy if not track.adds_up or track.kind == CONFUSION]
    return any(point.step == step for track in tracks for point in (*track.sealed, *track.open.values()))
