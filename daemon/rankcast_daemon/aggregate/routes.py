"""Which tracks a row's values go to.

Keys that have always been logged in the same calls share one track, so a step costs the same for one key as for
thousands. A call that has only some of a track's keys splits it. So each key is treated exactly as if it had a track
of its own.
"""

from collections.abc import Callable

from rankcast_core import limits
from rankcast_core.protocol import key_lists
from rankcast_core.protocol.key_lists import KeyList
from rankcast_daemon.aggregate import contents
from rankcast_daemon.aggregate.points import SCALAR
from rankcast_daemon.aggregate.tracks import Track

Route = list[tuple[Track, contents.Picker | None]]
"""Each track, with how to pick its content from the row. None takes the row as it is."""

_MOST_SPLITS = 64
"""A split costs as much as its track is wide. Keys that go on parting get a track each, once and for all."""
_SPARE_KEYS = 50_000
"""Routes are kept for a few times the launch's keys and this many more. Every step may bring another set of keys."""


class Routes:
    def __init__(self, tracks: dict[str, Track]) -> None:
        self.refused: set[bytes] = set()
        """The cached rows that have keys past the launch's limit. Their routes leave those out."""
        self._tracks = tracks
        self._cached: dict[bytes, Route] = {}
        self._size = 0

    def of(self, keys: KeyList, on_split: Callable[[Track, list[Track]], None]) -> Route:
        if (route := self._cached.get(keys.packed)) is not None:
            return route
        indexes = {key: index for index, key in enumerate(keys.keys)}
        shared: dict[Track | None, list[str]] = {}
        for key in keys.keys:
            shared.setdefault(self._tracks.get(key), []).append(key)
        new = shared.pop(None, [])
        is_full = self._size > 4 * len(self._tracks) + _SPARE_KEYS
        if is_full or any(len(some) < len(it.keys.keys) for it, some in shared.items() if it):
            self._cached, self.refused, self._size = {}, set(), 0
        tracks = []
        for track, some in shared.items():
            assert track is not None
            if len(some) == len(track.keys.keys):
                tracks.append(track)
                continue
            on_split(track, pieces := self._split(track, set(some)))
            tracks += [piece for piece in pieces if piece.key in indexes]
        if new[(room := max(limits.KEYS - len(self._tracks), 0)) :]:
            self.refused.add(keys.packed)
        if new := new[:room]:
            tracks.append(self._add(Track(SCALAR, key_lists.of(tuple(new)))))
        route = [
            (
                track,
                None if track.keys.keys == keys.keys else contents.picker([indexes[key] for key in track.keys.keys]),
            )
            for track in tracks
        ]
        self._cached[keys.packed], self._size = route, self._size + len(keys.keys)
        return route

    def _split(self, track: Track, some: set[str]) -> list[Track]:
        groups: dict[object, list[int]] = {}
        for index, key in enumerate(track.keys.keys):
            groups.setdefault(key in some if track.splits < _MOST_SPLITS else key, []).append(index)
        return [self._add(track.piece(indexes)) for indexes in groups.values()]

    def _add(self, track: Track) -> Track:
        self._tracks.update(dict.fromkeys(track.keys.keys, track))
        return track
