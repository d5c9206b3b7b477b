"""`rankcast.init`: check the arguments, and open the run."""

from __future__ import annotations

import errno
import numbers
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rankcast import _config, _launcher
from rankcast._channel import Channel, close_earlier
from rankcast._run import Run
from rankcast_core import limits, ringfile, runfolder
from rankcast_core import sinks as sink_names
from rankcast_core.endpoint import check_address
from rankcast_core.records import Identity
from rankcast_core.spool import Spool, run_tag


def init(
    run_dir: str | os.PathLike[str],
    *,
    sinks: str | Sequence[str] | Mapping[str, Mapping[str, Any] | None] | None = None,
    config: Any = None,
    address: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    resume_step: int | None = None,
    buffer_bytes: int | None = None,
    overflow_bytes: int = 4 << 30,
    straggler_timeout: float = 600,
    strict: bool | None = None,
    enabled: bool | None = None,
) -> Run:
    """Open a run. Call it on every rank, with the same `run_dir`. It does not wait for the daemon.

        run = rankcast.init("runs/unet", sinks=["tensorboard", "wandb"], config={"lr": 3e-4})

    Args:
        run_dir: The run's folder. With `address`, a name under that daemon's root.
        sinks: Any of "files", "tensorboard", "wandb", "console" or a plug-in's name, or a mapping from those to their
            options. Default: `RANKCAST_SINKS`, else files and TensorBoard. Files are always on.
        config: Hyperparameters, as a mapping, a dataclass or an `argparse.Namespace`.
        address: A running daemon, `ipc://...` or `tcp://...`. Default: `RANKCAST_ADDRESS`. Without one, the first
            rank to arrive starts a daemon that leaves when the run is written out.
        rank: Default: from the process group, else the launcher's variables, else 0.
        world_size: Likewise, else 1.
        resume_step: The first step of this launch. Earlier launches' records from there on are superseded.
        buffer_bytes: The size of this rank's ring. Default: 128 MiB, less where shared memory is short.
        overflow_bytes: Local disk for what does not fit the ring. When both are full, records are dropped and counted.
        straggler_timeout: Seconds that the daemon holds a point for a rank that took part in the key's last one.
        strict: Raise `InvalidRecord` for bad data, in place of a warning. Default: `RANKCAST_STRICT`.
        enabled: False gives a run that does nothing. Default: true unless `RANKCAST_DISABLED=1`.

    Raises:
        ValueError: An argument is wrong, or a sink's package is missing.
        OSError: The folder cannot be written.
    """
    rank, world_size = _launcher.settle(rank, world_size)
    address = address or os.environ.get("RANKCAST_ADDRESS") or None
    folder = _folder(run_dir, remote=address is not None)
    strict = _flag("RANKCAST_STRICT") if strict is None else strict
    if not is_enabled(enabled):
        return Run(folder, rank, world_size, None, strict=strict)

    address = address and check_address(address)
    chosen = sink_names.parse(sinks)
    sink_names.check(chosen, installed=address is None)
    if resume_step is not None:
        resume_step = _integer("resume_step", resume_step, -limits.STEP)
    if buffer_bytes is not None:
        buffer_bytes = _integer("buffer_bytes", buffer_bytes, ringfile.SMALLEST_BYTES)
    overflow_bytes = _integer("overflow_bytes", overflow_bytes, 0)
    if not isinstance(straggler_timeout, numbers.Real) or not float(straggler_timeout) >= 0:
        raise ValueError(f"straggler_timeout is {straggler_timeout!r}; give a number of seconds, 0 or more")
    config_record = None if config is None else _config.record(config)
    if address is None:
        _prepare(folder)

    spool = Spool.find()
    run = str(folder) if address else os.path.realpath(folder)
    stream = run_tag(run, address) + os.urandom(8).hex()
    close_earlier(stream[:16], rank)
    identity = Identity(
        stream=stream,
        owner=stream,
        run=run,
        address=address,
        rank=rank,
        world_size=world_size,
        resume_step=resume_step,
        started=time.time(),
        straggler_timeout=float(straggler_timeout),
        sinks=chosen,
        overflow_folder=str(spool.disk),
    )
    channel = Channel(spool, identity, buffer_bytes, overflow_bytes)
    channel.open()
    if config_record is not None:
        channel.append(config_record, 0)
    return Run(folder, rank, world_size, channel, strict=strict)


def is_enabled(enabled: bool | None) -> bool:
    return not _flag("RANKCAST_DISABLED") if enabled is None else enabled


def _flag(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "true", "yes", "on")


def _integer(name: str, value: Any, least: int) -> int:
    try:
        if not isinstance(value, str) and int(value) == value and least <= int(value) <= limits.STEP:
            return int(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise ValueError(f"{name} is {value!r}; give a whole number" + (f", {least} or more" if least >= 0 else ""))


def _folder(run_dir: Any, *, remote: bool) -> Path:
    name = os.fspath(run_dir) if isinstance(run_dir, os.PathLike) else run_dir
    if not isinstance(name, str) or not name or "\0" in name:
        raise ValueError(f"run_dir is {run_dir!r}; give the run's folder, such as 'runs/first'")
    if "://" in name:
        raise ValueError(f"run_dir is {name!r}, but must be a folder; a daemon's address goes in address=")
    if remote:
        return Path(runfolder.relative(name.lstrip("/")))
    return Path(os.path.abspath(os.path.expanduser(name)))


def _prepare(folder: Path) -> None:
    try:
        (folder / runfolder.PRIVATE).mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        runfolder.read_manifest(folder)
    except OSError as error:
        message = f"the run folder {folder} cannot be written ({error.strerror}); choose another run_dir"
        raise OSError(error.errno, message) from error
