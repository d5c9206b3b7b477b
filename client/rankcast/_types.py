"""Names for what the public calls accept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

Ranks = int | Sequence[int] | Literal["all"]
