"""Ranks, numbers and places as a person reads them. A thousand ranks take no more room than ten."""

import math
from collections.abc import Collection, Mapping
from itertools import groupby

from rankcast_core.protocol.pulse import WORK, Place
from rankcast_daemon.diagnose.evidence import Rank

_MOST_STRETCHES, _MOST_VALUES = 6, 16


def ranks(numbers: Collection[int]) -> str:
    """`rank 2`, `ranks 0 and 3`, `ranks 0-2 and 7`, or `1,023 ranks`."""
    if len(numbers) == 1:
        return f"rank {min(numbers)}"
    names = []
    for _, group in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        stretch = [number for _, number in group]
        names += [f"{stretch[0]}-{stretch[-1]}"] if len(stretch) > 2 else list(map(str, stretch))
    if len(names) > _MOST_STRETCHES or len(numbers) > _MOST_VALUES:
        return f"{len(numbers):,} ranks"
    return f"ranks {' and '.join(filter(None, (', '.join(names[:-1]), names[-1])))}"


def who(accused: Collection[Rank]) -> str:
    """With their hosts: `rank 2 (node-7)`."""
    hosts = sorted({rank.host for rank in accused if rank.host})
    where = ", ".join(hosts) if len(hosts) <= 3 else f"{len(hosts)} hosts"
    return ranks([rank.number for rank in accused]) + (f" ({where})" if hosts else "")


def verb(subjects: Collection[object], one: str, several: str) -> str:
    return one if len(subjects) == 1 else several


def number(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:.4g}"


def seconds(duration: float) -> str:
    return f"{duration:.0f} s" if duration < 120 else f"{duration / 60:.0f} min"


def doing(subjects: Collection[object], place: Place) -> str:
    """``wait in `all_reduce` at train.py:52``, or `is at data.py:41 (load)`."""
    if place.activity == WORK:
        return f"{verb(subjects, 'is', 'are')} at {place.line}"
    return f"{verb(subjects, 'waits', 'wait')} in `{place.call}` at {place.line}"


def values(key: str, step: int, by_rank: Mapping[int, float], first: Collection[int]) -> str:
    """Each rank's value, those of `first` first."""
    order = sorted(by_rank, key=lambda rank: (rank not in first, rank))
    lines = [f"  rank {rank}: {number(by_rank[rank])}" for rank in order[:_MOST_VALUES]]
    if rest := [by_rank[rank] for rank in order[_MOST_VALUES:]]:
        finite = list(filter(math.isfinite, rest))
        span = f", {len(finite):,} of them from {number(min(finite))} to {number(max(finite))}" if finite else ""
        lines.append(f"  and {len(rest):,} more{span}")
    return "\n".join([f"{key} at step {step}:", *lines])
