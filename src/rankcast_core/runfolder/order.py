"""A point's `order`: how many log calls each of its ranks had made. It says what came first, without a clock.

It is a flat list of pairs, `rank, number`. A pair also stands for the ranks after it, up to the next pair, since ranks
that run the same code have the same number. The number 0 means that nothing is known of those ranks.
"""

import bisect
from collections.abc import Iterable, Sequence

_MOST_PAIRS = 8


def pack(numbers: Iterable[tuple[int, int]], world_size: int) -> list[int]:
    """From (rank, number) in rank order. Past a few distinct numbers, the higher ranks are left out."""
    packed: list[int] = []
    following = 0
    for rank, number in numbers:
        if not packed or rank != following or number != packed[-1]:
            if len(packed) >= 2 * _MOST_PAIRS:
                break
            packed += (following, 0, rank, number) if packed and rank != following else (rank, number)
        following = rank + 1
    return [*packed, following, 0] if packed and following < world_size else packed


def number(order: Sequence[int], rank: int) -> int:
    at = bisect.bisect_right(order[:-1:2], rank)
    return order[2 * at - 1] if at else 0
