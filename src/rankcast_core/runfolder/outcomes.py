"""How a rank or a launch ended, and what to believe of a `run.json` that says "running"."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rankcast_core import limits
from rankcast_core.io import processes
from rankcast_core.timeouts import TIMEOUTS

RUNNING, FINISHED, FAILED, INTERRUPTED, LOST = "running", "finished", "failed", "interrupted", "lost"
BAD = (FAILED, INTERRUPTED, LOST)


def of_launch(ranks: Iterable[Mapping[str, Any]]) -> str | None:
    """From its ranks' entries. The first to fail or be interrupted decides, since the others usually fail with it.

    None if a rank closed without saying how, as those of the first release do.
    """
    ranks = list(ranks)
    if said := [rank for rank in ranks if rank["outcome"] in (FAILED, INTERRUPTED)]:
        return str(min(said, key=lambda rank: rank.get("ended", 0))["outcome"])
    found = [rank["outcome"] for rank in ranks]
    return next((outcome for outcome in (LOST, RUNNING, None, FINISHED) if outcome in found), None)


def deciding(launches: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The launch whose ending is the run's: the newest, unless it merely logged other keys than one that ended badly.

    So an evaluator that finished does not stand for its trainer, and a second try does stand for the first.
    """
    later_keys: set[str] = set()
    for launch in launches[::-1]:
        keys = set(launch.get("last_steps", ()))
        if launch.get("outcome") in BAD and (launch is launches[-1] or (keys and later_keys.isdisjoint(keys))):
            return launch
        later_keys |= keys
        if not later_keys or launch.get("resume_step") not in (None, limits.STEP):
            break
    return launches[-1]


def processes_of(launch: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The well-formed ranks' entries of a launch in `run.json`."""
    types = {"rank": int, "pid": int, "fingerprint": str, "outcome": str | None, "ended": int | float | None}
    found = listed if isinstance(listed := launch.get("processes"), list) else []
    return [
        {"outcome": None} | entry
        for entry in found
        if isinstance(entry, dict) and all(isinstance(entry.get(name), kind) for name, kind in types.items())
    ]


def judged(manifest: dict[str, Any], now: float) -> dict[str, Any]:
    """The manifest with its ranks marked lost where they died together with the daemon that would have said so.

    On their own host that can be seen at once. Elsewhere the sign is that the daemon has stopped writing the time.
    """
    updated = manifest.get("updated")
    is_stale = isinstance(updated, int | float) and now - updated > TIMEOUTS.stale_manifest
    launches = [_judged(launch, is_stale) if isinstance(launch, dict) else launch for launch in manifest["launches"]]
    return manifest | {"launches": launches}


def newest(manifest: dict[str, Any], now: float, of_events: str | None) -> str | None:
    """The newest launch's outcome. The events' word counts only if the manifest has no launch."""
    launches = [launch for launch in judged(manifest, now)["launches"] if isinstance(launch, dict)]
    return launches[-1].get("outcome") if launches else of_events


def _judged(launch: dict[str, Any], is_stale: bool) -> dict[str, Any]:
    ranks = processes_of(launch)
    seen = {processes.is_running(rank["pid"], rank["fingerprint"]) for rank in ranks if rank["outcome"] == RUNNING}
    if not seen or True in seen or (None in seen and not is_stale):
        return launch
    ranks = [rank | {"outcome": LOST} if rank["outcome"] == RUNNING else rank for rank in ranks]
    return launch | {"outcome": of_launch(ranks), "processes": ranks}
