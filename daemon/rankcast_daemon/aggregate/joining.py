"""Which launch a new stream belongs to."""

import ipaddress
from collections.abc import Iterable

from rankcast_core import limits
from rankcast_core.protocol.records import Identity
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate.launches import CLOSED, RUNNING, Launch

_BY_HOST = ("attempt", "address")
"""Hosts of one job may differ on these: each counts its own restarts, and may have its own name for the rendezvous."""


def choose(launches: Iterable[Launch], identity: Identity, told: int, *, is_orphan: bool) -> Launch | None:
    """The launch that this stream belongs to, or None if it begins a new one. `launches` is oldest first.

    It joins an open launch of its job and world size that lacks its rank. `told` is the launch that some daemon
    named for it before, if any.
    """
    alike = [launch for launch in launches if _fits(launch, identity)]
    for launch in reversed(alike):
        if (launch.number == told and identity.rank in launch.ranks) or _has_parent(launch, identity):
            return launch
    lacking = [launch for launch in alike if identity.rank not in launch.ranks]
    recent = [launch for launch in lacking if abs(launch.started - identity.started) < TIMEOUTS.same_job]
    if is_orphan and recent:
        return min(recent, key=lambda launch: abs(launch.started - identity.started))
    chosen = [launch for launch in lacking if _is_open(launch, identity)]
    chosen = [launch for launch in chosen if launch.resume_step == identity.resume_step] or chosen
    # Two live jobs cannot share a launcher's variables. If two launches do, a subprocess of the first made the second.
    for launch in chosen if identity.job else ():
        if identity.job in launch.jobs.values() and launch in recent and _ran_at(launch, identity, TIMEOUTS.silent):
            return launch
    if chosen and (chosen[-1] is alike[-1] or _ran_at(chosen[-1], identity, TIMEOUTS.silent)):
        return chosen[-1]
    return None


def _has_parent(launch: Launch, identity: Identity) -> bool:
    """For a child that outlived its rank and that daemon. Its identity still describes the rank's process."""
    rank = launch.processes.get(identity.rank) if identity.owner != identity.stream else None
    is_same = rank is not None and (rank["pid"], rank["fingerprint"]) == (identity.pid, identity.fingerprint)
    return is_same and identity.pid > 0 and abs(launch.started - identity.started) < TIMEOUTS.same_job


def _fits(launch: Launch, identity: Identity) -> bool:
    # Often only rank 0 reads the checkpoint, and so only it knows `resume_step`.
    steps = {launch.resume_step, identity.resume_step}
    resumes_alike = len(steps) == 1 or (None in steps and limits.STEP not in steps)
    if launch.world_size != identity.world_size or not resumes_alike:
        return False
    return all(_is_same_job(job, identity.job or {}, host == identity.host) for host, job in launch.jobs.items())


def _is_same_job(one: dict[str, str], other: dict[str, str], is_same_host: bool) -> bool:
    said = one.keys() & other.keys()
    if any(one[name] != other[name] for name in said if is_same_host or name not in _BY_HOST):
        return False
    return is_same_host or "address" not in said or _may_be_one_host(one["address"], other["address"])


def _may_be_one_host(*addresses: str) -> bool:
    """As seen from two different hosts. No name is looked up, so a name may stand for any number."""
    (form, name), (other_form, other_name) = map(_classify, addresses)
    return form != other_form or (form != "own" and name == other_name)


def _classify(address: str) -> tuple[str, str]:
    try:
        number = ipaddress.ip_address(address.strip("[]"))
    except ValueError:
        name = address.lower().partition(".")[0]
        return "own" if name == "localhost" else "name", name
    return "own" if number.is_loopback or number.is_unspecified else "number", str(number)


def _is_open(launch: Launch, identity: Identity) -> bool:
    just_closed = launch.status == CLOSED and abs(launch.started - identity.started) < TIMEOUTS.first_point
    # One of its ranks may have died, and been delivered, before this one got through to the daemon.
    return launch.is_live or launch.status == RUNNING or just_closed or _ran_at(launch, identity, 0)


def _ran_at(launch: Launch, identity: Identity, leeway: float) -> bool:
    """Whether one of its ranks was still running when this one called `init`."""
    return any(stream.clock > identity.started - leeway for stream in launch.mains.values())
