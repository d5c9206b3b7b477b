"""What an `about` event says, in lines, for the sinks that have no other place for it."""

import json
from collections.abc import Iterator

from rankcast_core.runfolder.about import About


def lines(about: About) -> Iterator[str]:
    described = {"name": about.name, "group": about.group, "tags": ", ".join(about.tags), "notes": about.notes}
    yield from (f"{name}: {text}" for name, text in described.items() if text)
    for key, value in sorted(about.summary.items()):
        yield f"summary {key}: {json.dumps(value, ensure_ascii=False)}"
