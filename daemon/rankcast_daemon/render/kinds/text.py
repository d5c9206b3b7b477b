"""Texts, joined in rank order."""

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel
from rankcast_daemon.render.parts import Parts, read_each
from rankcast_daemon.render.result import Rendered

_BETWEEN = "\n\n"


def render(parts: Parts) -> Rendered:
    room = limits.TEXT_BYTES

    def read(parcel: Parcel) -> str:
        nonlocal room
        (content,) = parcel.arrays["text"]
        if content.nbytes > room:
            raise InvalidRecord("this step's texts together are past the limit of 16 MiB; log less, or use more keys")
        room -= content.nbytes + len(_BETWEEN)
        return content.tobytes().decode(errors="replace")

    texts, failures = read_each(parts, read)
    return Rendered("text", {"text": _BETWEEN.join(texts)}, failures=failures)
