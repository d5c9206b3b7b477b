"""What both readers produce, and how special columns are recognised."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

STEP_NAMES = ("step", "globalstep", "trainerglobalstep", "iteration", "iter", "epoch", "timetotaltimesteps")


@dataclass(frozen=True)
class Choices:
    step: str | None = None
    by_position: bool = False
    decimal: str | None = None
    encoding: str | None = None
    skip: Sequence[str] = ()
    prefix: str = ""


class Row(NamedTuple):
    where: str
    """Such as "line 7", for messages."""
    cells: dict[str, object]


@dataclass
class Table:
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    step_is_a_curve: bool = False
    """Whether the step column is imported as a key too."""


def clean(name: str) -> str:
    """A name without stray spaces, invisible marks or lone surrogates."""
    name = re.sub("[\0\ufeff\u200b]", "", name.encode(errors="replace").decode())
    return " ".join(unicodedata.normalize("NFC", name).split())


def plain(name: str) -> str:
    """The form in which "Global Step" and "global_step" are the same."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def find(names: Iterable[str], wanted: Sequence[str]) -> str | None:
    """The name that comes first in `wanted`, which is given in plain form."""
    spellings = {plain(name): name for name in sorted(names, key=len, reverse=True)}
    return next((spellings[name] for name in wanted if name in spellings), None)


def named(names: Sequence[str], name: str, option: str) -> str:
    found = name if name in names else find(names, [plain(name)])
    if found is None:
        raise ValueError(f"{option} names {name!r}, which is not in the file; it has {listing(names)}")
    return found


def step_column(names: Sequence[str], choices: Choices) -> str | None:
    if choices.by_position:
        return None
    return find(names, STEP_NAMES) if choices.step is None else named(names, choices.step, "--step")


def listing(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - 8} more" if len(ordered) > 8 else ""
    return ", ".join(f"{name!r:.60}" for name in ordered[:8]) + more
