"""Points of a wandb script that do not fold, because each rank counted its own steps and such counts drift apart.

In a launch whose ranks are optional, a record that names only its own rank is one of these. The key's curve is that of
the lowest rank that logs it. The other ranks' parts are held for a moment, for the diagnosis, and then left out.
"""

from dataclasses import replace

from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import PendingPoint
from rankcast_daemon.aggregate.tracks import Track


def applies(launch: Launch, point: PendingPoint) -> bool:
    return launch.join_window is not None and point.members is not None and len(point.members) == 1


def of(launch: Launch, track: Track) -> int:
    return min(launch.streams[number].rank for number in track.positions if number in launch.streams)


def has_passed(launch: Launch, track: Track) -> bool:
    """Whether the lowest rank is beyond the oldest open point and has no part in it, so that it is of no use."""
    main, point = launch.mains.get(of(launch, track)), track.head
    return main is not None and main.number not in point.parts and track.positions.get(main.number, ()) > point.place


def own_share(launch: Launch, track: Track, point: PendingPoint) -> PendingPoint:
    """The point without the other ranks' parts. It may then have none."""
    rank = of(launch, track)
    return replace(point, parts={number: part for number, part in point.parts.items() if part.rank == rank})
