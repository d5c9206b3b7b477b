"""The folder of a writer that was given none. Its name holds the time, on which the ranks of a job must agree."""

import contextlib
import os
import socket
from collections import Counter
from datetime import datetime, timedelta
from typing import Any

import torch.distributed

_made: Counter[str] = Counter()


def default_folder(comment: str) -> str:
    """torch's default name. The first rank stores its own and the others read that, so no rank waits for another."""
    name = f"{datetime.now():%b%d_%H-%M-%S}_{socket.gethostname()}"
    _made[comment] += 1
    with contextlib.suppress(RuntimeError, AttributeError, LookupError, ValueError):
        if (store := _job_store()) is not None:
            name = store.compare_set(f"rankcast/log_dir/{_made[comment]}/{comment}", "", name).decode()
    return os.path.join("runs", name + comment)


def _job_store() -> Any:
    """The key-value store that the job's ranks meet at: torchrun's, or the process group's."""
    distributed: Any = torch.distributed
    if distributed.is_initialized():
        return distributed.distributed_c10d._get_default_store()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return distributed.TCPStore(host, port, is_master=False, timeout=timedelta(seconds=5))
    return None
