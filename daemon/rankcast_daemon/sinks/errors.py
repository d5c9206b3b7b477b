"""Whether a sink's exception is the fault of an event, which may be set aside, or of its surroundings."""

import os
import re
from collections.abc import Iterator

from rankcast_core.schema import secrets

_ABOUT_DATA = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, AssertionError, NotImplementedError)
_SECRET_NAME = re.compile("KEY$|TOKEN|SECRET|PASSWORD|WEBHOOK_URL")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def is_outage(error: BaseException) -> bool:
    """Disk, network or memory. No event is ever set aside for these."""
    return any(isinstance(cause, (OSError, MemoryError)) for cause in _chain(error))


def is_about_data(error: BaseException) -> bool:
    return isinstance(error, _ABOUT_DATA)


def describe(error: BaseException) -> str:
    """One short line that is safe to print and to store."""
    text = " ".join(redact(str(error)).split())[:400]
    return text if text and isinstance(error, OSError) else f"{type(error).__name__}: {text}".rstrip(": ")


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return secrets.mask(text)
