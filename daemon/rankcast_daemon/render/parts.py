"""Reading the parts of a point so that a bad one costs only itself."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel

Parts = Sequence[tuple[int, Parcel]]
T = TypeVar("T")


def read_each(parts: Parts, read: Callable[[Parcel], T]) -> tuple[list[T], list[str]]:
    """What `read` makes of each good part, and why it refused the others. Raises `ValueError` if it refuses all."""
    return read_ranked(parts, lambda _, parcel: read(parcel))


def read_ranked(parts: Parts, read: Callable[[int, Parcel], T]) -> tuple[list[T], list[str]]:
    """As `read_each`, and `read` is also given the part's rank."""
    good: list[T] = []
    causes: list[tuple[int, str]] = []
    for rank, parcel in parts:
        try:
            good.append(read(rank, parcel))
        except InvalidRecord as error:
            causes.append((rank, str(error)))
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            causes.append((rank, f"the record is malformed ({error!r:.200}); use one version of rankcast everywhere"))
    if not good:
        raise ValueError(causes[0][1] if causes else "there is nothing to render")
    return good, [f"rank {rank}: {cause}" for rank, cause in causes]


def printable(value: object, longest: int) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} in place of text")
    return value[:longest]
