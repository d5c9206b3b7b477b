"""Drives the W&B SDK so that it never prompts, records nothing of the exporter, and cannot lose data quietly."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import wandb

from rankcast_daemon.export import blame
from rankcast_daemon.sinks import trouble
from rankcast_daemon.sinks.wandb import ledger, values

# These belong to the trainer's own W&B run, if it has one.
_NOT_OURS = ("RUN_ID", "RESUME", "RESUME_FROM", "FORK_FROM", "SWEEP_ID", "SWEEP_PARAM_PATH", "LAUNCH")
_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("silent", "disable_git", "disable_code", "disable_job_creation", "label_disable"), True),
    **dict.fromkeys(("x_disable_stats", "x_disable_meta", "x_disable_machine_info", "sagemaker_disable"), True),
    **dict.fromkeys(("show_info", "show_warnings", "show_errors", "save_code", "x_save_requirements"), False),
    **dict.fromkeys(("use_dot_wandb", "symlink"), False),
    "console": "off",
    "config_paths": (),
}
_INIT_SECONDS = 30.0
_WATCH_SECONDS = 2.0
_started = threading.Event()


@contextlib.contextmanager
def as_outage() -> Iterator[None]:
    """The SDK's errors say that W&B is unwell, never that one event is bad."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        if isinstance(error, wandb.errors.AuthenticationError) or "401" in str(error):
            raise OSError(f"W&B refused the API key ({error}); set WANDB_API_KEY, or run `wandb login`") from error
        raise OSError(f"W&B: {blame.describe(error)}") from error


@contextlib.contextmanager
def _in_our_process_group() -> Iterator[None]:
    """wandb-core starts in a session of its own, and can outlive a killed parent while it retries an upload."""
    original = subprocess.Popen

    class Grouped(subprocess.Popen[Any]):
        def __init__(self, *args: Any, **options: Any) -> None:
            options["start_new_session"] = False
            super().__init__(*args, **options)

    subprocess.Popen = Grouped  # type: ignore[misc]
    try:
        yield
    finally:
        subprocess.Popen = original  # type: ignore[misc]


def start(run_dir: Path) -> Any:
    """Start wandb-core if it is not running, and return the settings that the user's environment and files give."""
    for name in _NOT_OURS:
        os.environ.pop(f"WANDB_{name}", None)
    if not _started.is_set():
        os.environ.pop("WANDB_SERVICE", None)  # The trainer's wandb-core, which ends with the trainer.
    scratch = run_dir / ledger.FOLDER / ledger.SCRATCH
    scratch.parent.mkdir(exist_ok=True)
    os.environ.update(WANDB_DATA_DIR=str(scratch), WANDB_CACHE_DIR=str(scratch), WANDB_DIR=str(run_dir))
    os.environ["WANDB_SILENT"] = "true"
    with as_outage(), _in_our_process_group():
        session = wandb.setup(wandb.Settings(**_SETTINGS))
    _started.set()
    return session.settings


def stop() -> None:
    if _started.is_set():
        _started.clear()
        wandb.teardown()


def has_credentials() -> bool:
    from wandb.sdk.lib import wbauth

    with as_outage():
        host = wandb.setup().settings.base_url
        return wbauth.authenticate_session(host=host, source="rankcast", prompt=False) is not None


class Run:
    """One open W&B run."""

    def __init__(self, run_dir: Path, entry: ledger.Entry, config: Mapping[str, Any]) -> None:
        self.entry = entry
        options = {name: value for name, value in entry.options.items() if name != "mode"}
        if isinstance(options.get("tags"), str):
            options["tags"] = [options["tags"]]
        with as_outage(), _in_our_process_group():
            self._run = wandb.init(
                dir=run_dir,
                id=entry.id,
                mode="online" if entry.online else "offline",
                resume="allow" if entry.online else None,
                reinit="create_new",
                # Stopping the run on its web page must not interrupt us.
                settings=wandb.Settings(**_SETTINGS, init_timeout=_INIT_SECONDS, stop_fn=lambda: None),
                **options,
            )
            self._run.define_metric(values.STEP)
            self._run.define_metric("*", step_metric=values.STEP)
        self.configure(config)
        self.url = self._run.url if entry.online else None
        self._log, self._log_read = Path(self._run.settings.log_internal), 0
        self._lost_file: str | None = None
        self._ended = threading.Event()
        if entry.online:
            threading.Thread(target=self._watch, daemon=True).start()

    def configure(self, config: Mapping[str, Any]) -> None:
        if config:
            with as_outage():
                self._run.config.update(values.config(config), allow_val_change=True)  # type: ignore[no-untyped-call]

    def log(self, row: dict[str, Any], number: int) -> None:
        """A resumed run discards rows whose `number` it has passed, so a replay doubles little or nothing."""
        with as_outage():
            self._run.log(row, step=number, commit=True)

    def check(self) -> None:
        """Raise if wandb-core has given up. It says so only in its log, and `finish` then returns as usual."""
        with open(self._log, "rb") as file:
            file.seek(self._log_read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._log_read += sum(map(len, lines))
        for line in lines:
            if b'"level":"ERROR' in line:
                message = json.loads(line).get("msg", "")
                if "fatal error" in message or "no space left" in message:
                    raise OSError(f"W&B gave up ({message})")
                if "failed to upload" in message or "failed to log artifact" in message:
                    self._lost_file = message

    def finish(self) -> None:
        """Returns only when all that was logged is in the offline log, or on the server."""
        try:
            with as_outage():
                self._run.finish()
        finally:
            self._ended.set()
        self.check()
        if self._lost_file:
            raise OSError(f"W&B did not take every file ({self._lost_file})")

    def _watch(self) -> None:
        """`log` succeeds through an outage, and only the SDK's private interface tells of the retries."""
        said = None
        with contextlib.suppress(Exception):
            while not self._ended.wait(_WATCH_SECONDS):
                interface: Any = self._run._interface
                stats = interface.deliver_poll_exit().wait_or(timeout=None).response.poll_exit_response.operation_stats
                status = next((op.error_status for op in stats.operations if op.error_status), None)
                if bool(status) != bool(said):
                    said = status
                    trouble.report(status and blame.redact(f"W&B is {status}"))
        if said:
            trouble.report(None)
