"""`rankcast.init`: check the arguments, and open the run."""

import errno
import numbers
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rankcast._api import job_settings, rank_detection
from rankcast._api.recorder import Recorder
from rankcast._api.run import Run
from rankcast._encode.about import description
from rankcast._encode.config import encode_config
from rankcast._process.warn import say
from rankcast._stream.stream import Stream, close_earlier
from rankcast_core import env, limits
from rankcast_core.io import processes
from rankcast_core.protocol.records import Identity
from rankcast_core.runfolder import layout
from rankcast_core.schema import paths, sink_specs
from rankcast_core.spool import ring_create
from rankcast_core.spool.folders import Spool, run_tag
from rankcast_core.transport import dead_rings
from rankcast_core.transport.discovery import check_address

_DESCRIPTORS = 12
"""What a run needs at once: its ring, ZeroMQ's sockets and threads, and the start of a daemon."""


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
    diagnose: bool | None = None,
    stall_timeout: float | None = None,
    system: bool | None = None,
    name: str | None = None,
    group: str | None = None,
    tags: str | Iterable[str] | None = None,
    notes: str | None = None,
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
        resume_step: The first step of this launch. Earlier launches are superseded from that moment on.
        buffer_bytes: The size of this rank's ring. Default: 128 MiB, less where shared memory is short.
        overflow_bytes: Local disk for what does not fit the ring. When both are full, records are dropped and counted.
        straggler_timeout: Seconds that the daemon holds a point for a rank that took part in the key's last one.
        strict: Raise `InvalidRecord` for bad data, in place of a warning. Default: `RANKCAST_STRICT`.
        enabled: False gives a run that does nothing. Default: true unless `RANKCAST_DISABLED=1`.
        diagnose: Watch for faults, and raise alerts. Default: true unless `RANKCAST_DIAGNOSE=0`.
        stall_timeout: Seconds without a record from any rank before a `stall` alert. Default: it follows the run's
            pace, and is 40 at least.
        system: Record CPU, memory, disk, network and GPU figures, the command line, versions and git commit.
            Default: true unless `RANKCAST_SYSTEM=0`.
        name: What the run is called in the viewer and in W&B. Default: its folder's name.
        group, tags, notes: Describe it there too.

    Raises:
        ValueError: An argument is wrong, or a sink's package is missing.
        OSError: The folder cannot be written, or the process has too many files open.
    """
    rank, world_size = rank_detection.settle(rank, world_size)
    address = address or env.ADDRESS.text() or None
    folder = _folder(run_dir, remote=address is not None)
    strict = env.STRICT.flag() if strict is None else strict
    if not is_enabled(enabled):
        return Run(folder, Recorder(rank, world_size, None, strict))

    _check_descriptors()
    address = address and check_address(address)
    chosen = sink_specs.parse(sinks)
    sink_specs.check(chosen, installed=address is None)
    if resume_step is not None:
        resume_step = _integer("resume_step", resume_step, -limits.STEP)
    if buffer_bytes is not None:
        buffer_bytes = _integer("buffer_bytes", buffer_bytes, ring_create.SMALLEST_BYTES)
    overflow_bytes = _integer("overflow_bytes", overflow_bytes, 0)
    if not isinstance(straggler_timeout, numbers.Real) or not float(straggler_timeout) >= 0:
        raise ValueError(f"straggler_timeout is {straggler_timeout!r}; give a number of seconds, 0 or more")
    if stall_timeout is not None and not (isinstance(stall_timeout, numbers.Real) and float(stall_timeout) > 0):
        raise ValueError(f"stall_timeout is {stall_timeout!r}; give a number of seconds above 0, or None")
    about = description(name=name, group=group, tags=tags, notes=notes)
    config_record = encode_config({} if config is None else config, about) if about or config is not None else None
    if address is None:
        _prepare(folder)

    spool = Spool.find()
    run = str(folder) if address else os.path.realpath(folder)
    stream_id = run_tag(run, address) + os.urandom(8).hex()
    close_earlier(stream_id[:16], rank)
    if address and rank == 0:  # A daemon of the run's own says this itself.
        others = [path for path in spool.rings() if not path.name.startswith(stream_id[:16])]
        if left := dead_rings.left_behind(others):
            say(f"{dead_rings.advice(left)}.")
    script = job_settings.SCRIPT.get() or job_settings.WandbScript({}, None)
    wandb = job_settings.for_wandb(chosen, rank, is_shared=address is not None) | about | script.settings
    identity = Identity(
        stream=stream_id,
        owner=stream_id,
        run=run,
        address=address,
        rank=rank,
        world_size=world_size,
        resume_step=resume_step,
        started=time.time(),
        straggler_timeout=float(straggler_timeout),
        sinks=chosen,
        overflow_folder=str(spool.disk),
        host=rank_detection.label(os.uname().nodename),
        pid=os.getpid(),
        fingerprint=processes.fingerprint(os.getpid()),
        job=rank_detection.job(os.environ, world_size),
        wandb=wandb,
        diagnose=env.DIAGNOSE.flag(default=True) if diagnose is None else bool(diagnose),
        stall_timeout=None if stall_timeout is None else float(stall_timeout),
        join_window=script.join_window,
    )
    stream = Stream(spool, identity, buffer_bytes, overflow_bytes)
    stream.open()
    if config_record is not None:
        stream.append(config_record, 0)
    if env.SYSTEM.flag(default=True) if system is None else system:
        stream.watch_system()
    return Run(folder, Recorder(rank, world_size, stream, strict))


def is_enabled(enabled: bool | None) -> bool:
    return not env.DISABLED.flag() if enabled is None else enabled


def _check_descriptors() -> None:
    """With too few, an import fails with no word of why, or the sender never connects."""
    held: list[int] = []
    try:
        while len(held) < _DESCRIPTORS:
            held.append(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            message = (
                f"rankcast needs {_DESCRIPTORS} free file descriptors and this process has {len(held)}; "
                "raise the limit with `ulimit -n`, or close some files"
            )
            raise OSError(error.errno, message) from None
    finally:
        for descriptor in held:
            os.close(descriptor)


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
        return Path(paths.relative(name.lstrip("/")))
    return Path(os.path.abspath(os.path.expanduser(name)))


def _prepare(folder: Path) -> None:
    try:
        (folder / layout.PRIVATE).mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        layout.read_manifest(folder)
    except OSError as error:
        message = f"the run folder {folder} cannot be written ({error.strerror}); choose another run_dir"
        raise OSError(error.errno, message) from error
