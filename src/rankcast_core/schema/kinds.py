"""Every kind of thing that a rank can log besides scalars. `docs/architecture.md` says how to add one."""

from typing import Literal, NamedTuple


class Kind(NamedTuple):
    event: str
    """The `kind` of the events that its renderer makes."""
    fallback: Literal["text", "image"] | None
    """What a sink or reader that does not know the event takes it for. The renderer must then also give what that
    kind has: `data["text"]`, or a PNG as its file. Only kinds of version 1, which every sink knows, have None."""
    adds_up: bool = False
    """Whether a rank's second call at a step adds to the point. Otherwise it makes a new one."""
    since: int = 1
    """The first record version that has it."""


KINDS = {
    "histogram": Kind("histogram", None, adds_up=True),
    "text": Kind("text", None, adds_up=True),
    "images": Kind("image", None),
    "video": Kind("video", None),
    "segmentation": Kind("segmentation", None),
    "overview": Kind("image", None, adds_up=True),
    "audio": Kind("audio", None),
    "graph": Kind("graph", None),
    "table": Kind("table", "text", adds_up=True, since=2),
    "confusion": Kind("confusion", "image", adds_up=True, since=2),
}
"""By the name that a record carries, which is also that of its module in `rankcast_daemon.render.kinds`."""

FALLBACKS = {kind.event: kind.fallback for kind in KINDS.values() if kind.fallback}
"""By event kind."""
