"""How a built-in sink says that it is in trouble although none of its calls fails, as when an SDK retries unseen."""

from __future__ import annotations

import sys
from collections.abc import Callable


def _print(trouble: str | None) -> None:
    print(f"rankcast: {trouble or 'the sink has recovered'}", file=sys.stderr)


report: Callable[[str | None], None] = _print
"""Call it from any thread with the trouble, and with None when that is over. An exporter process replaces it."""
