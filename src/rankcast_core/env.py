"""Every environment variable of rankcast's own. `docs/reference.md` says what each means."""

import os
from pathlib import Path
from typing import NamedTuple


class Variable(NamedTuple):
    name: str

    def text(self) -> str:
        """Empty if it is not set."""
        return os.environ.get(self.name, "").strip()

    def flag(self, default: bool = False) -> bool:
        text = self.text().lower()
        return text not in ("0", "false", "no", "off") if default else text in ("1", "true", "yes", "on")

    def path(self) -> Path | None:
        name = os.environ.get(self.name)
        return Path(os.path.expanduser(name)).absolute() if name else None


ADDRESS = Variable("RANKCAST_ADDRESS")
CUDA_ASYNC = Variable("RANKCAST_CUDA_ASYNC")
DIAGNOSE = Variable("RANKCAST_DIAGNOSE")
DISABLED = Variable("RANKCAST_DISABLED")
HOST = Variable("RANKCAST_HOST")
KEYS = Variable("RANKCAST_KEYS")
SINKS = Variable("RANKCAST_SINKS")
SPOOL = Variable("RANKCAST_SPOOL")
STATE = Variable("RANKCAST_STATE")
STRICT = Variable("RANKCAST_STRICT")
WEBHOOK_URL = Variable("RANKCAST_WEBHOOK_URL")
SYSTEM = Variable("RANKCAST_SYSTEM")
