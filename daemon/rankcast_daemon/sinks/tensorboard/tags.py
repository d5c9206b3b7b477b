"""The tag of each key. TensorBoard shows nothing of a tag that holds two kinds, so a key's second kind gets its own."""

import json

from rankcast_core.runfolder.cuts import GROUPS

_PLUGINS = {"video": "image", "segmentation": "image"}
_SUFFIXES = {"text": "/text_summary"}


class Tags:
    def __init__(self, state: str) -> None:
        self._state: str | None = state
        self._owners: dict[str, list[str]] = dict(json.loads(state))
        """By tag, the plugin and key that it stands for."""
        self._tags = {(plugin, key): tag for tag, (plugin, key) in self._owners.items()}

    def state(self) -> str:
        """One string, which is quick to store again with each batch."""
        self._state = self._state or json.dumps(self._owners)
        return self._state

    def of(self, kind: str, key: str) -> str:
        plugin = _PLUGINS.get(kind, kind)
        if (tag := self._tags.get((plugin, key))) is None:
            tag = _natural(plugin, key)
            while tag in self._owners:
                tag += f"/{plugin}"
            self._tags[plugin, key], self._owners[tag], self._state = tag, [plugin, key], None
        return tag

    def in_group(self, group: str, key: str) -> list[str]:
        """The tags that hold this key's points. Files of the first release have tags that are not noted here."""
        plugins = {_PLUGINS.get(kind, kind) for kind, found in GROUPS.items() if found == group}
        noted = [self._tags[plugin, key] for plugin in plugins if (plugin, key) in self._tags]
        return noted + [tag for tag in {_natural(plugin, key) for plugin in plugins} if tag not in self._owners]


def _natural(plugin: str, key: str) -> str:
    return key.encode(errors="backslashreplace").decode() + _SUFFIXES.get(plugin, "")
