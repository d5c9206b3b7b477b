"""Points that are one DTensor's sum or norm, of which each rank has a part. Some parts alone say nothing of the whole.

A rank names one key of each such track, with the number of parts. A pipeline's stage or each replica has a set of its
own, so a whole point has a multiple of that number, which need not be the world's size.
"""

from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import SCALAR, PendingPoint
from rankcast_daemon.aggregate.tracks import Track


def _parts_needed(launch: Launch, track: Track) -> int:
    told = launch.partial.keys() & track.keys.keys if launch.partial and track.kind == SCALAR else ()
    return max((launch.partial[key] for key in told), default=1)


def pass_on(launch: Launch, whole: Track, pieces: list[Track]) -> None:
    if (needed := _parts_needed(launch, whole)) > 1:
        launch.partial.update({piece.key: needed for piece in pieces})


def why_untrue(launch: Launch, track: Track, point: PendingPoint) -> str:
    """Empty, unless the point lacks a part. One that names its ranks is as its callers meant it."""
    if (needed := _parts_needed(launch, track)) <= 1:
        return ""
    have = len({part.rank for part in point.parts.values()})
    if have % needed == 0 or have == len(point.members or ()):
        return ""
    return (
        f"it is spread over {needed} ranks, and only {have % needed} gave a part at step {point.step}. Make the call "
        "on every rank. For watch(), log the loss on every rank too, with ranks=0 if need be."
    )
