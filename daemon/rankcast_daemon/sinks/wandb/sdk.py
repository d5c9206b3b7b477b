"""Drives the W&B SDK so that it never prompts, records nothing of the exporter, and cannot lose data quietly."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import wandb

from rankcast_core.runfolder.about import About
from rankcast_core.runfolder.alerts import Alert
from rankcast_core.schema import wandb_settings
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.sinks import errors
from rankcast_daemon.sinks.base import say
from rankcast_daemon.sinks.wandb import alerts, run_index, values
from rankcast_daemon.sinks.wandb.metrics import Metrics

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
_EXIT_CODES = {run_index.FINISHED: 0, "interrupted": 255}
"""Any other ending gives 1. The SDK itself gives 255 for Ctrl-C."""
_started = threading.Event()


@functools.cache
def _do_without(part: str, cost: str) -> None:
    """Said once. W&B makes no promise about these parts."""
    say(f"wandb {wandb.__version__} has changed {part}, so {cost}; upgrade rankcast, or install 'wandb==0.32.*'")


def _settings(**more: Any) -> wandb.Settings:
    wanted = _SETTINGS | more
    known = inspect.signature(wandb.Settings).parameters.keys() | getattr(wandb.Settings, "model_fields", {}).keys()
    if unknown := sorted(wanted.keys() - known):
        _do_without(f"its settings ({', '.join(unknown)})", "its runs may record the exporter's own process")
    return wandb.Settings(**{name: value for name, value in wanted.items() if name in known})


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
        raise OSError(f"W&B: {errors.describe(error)}") from error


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


@contextlib.contextmanager
def _without_a_runs_variables() -> Iterator[None]:
    """They may be another launch's, and the SDK would not start with a bad one."""
    hidden = {name: os.environ.pop(name) for name in wandb_settings.OF_A_RUN if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def start(run_dir: Path) -> None:
    """Start wandb-core if it is not running."""
    for name in _NOT_OURS:
        os.environ.pop(f"WANDB_{name}", None)
    if not _started.is_set():
        os.environ.pop("WANDB_SERVICE", None)  # The trainer's wandb-core, which ends with the trainer.
    scratch = run_dir / run_index.FOLDER / run_index.SCRATCH
    scratch.parent.mkdir(exist_ok=True)
    os.environ.update(WANDB_DATA_DIR=str(scratch), WANDB_CACHE_DIR=str(scratch))
    os.environ["WANDB_SILENT"] = "true"
    with as_outage(), _in_our_process_group(), _without_a_runs_variables():
        session = wandb.setup(_settings(root_dir=str(run_dir), mode="offline"))
        # Each run is given its own. The settings files that the SDK has read may be another launch's.
        for name in wandb_settings.SDK_NAMES.values():
            setattr(session.settings, name, None)
        session.settings.mode = "online"
    _started.set()


def stop() -> None:
    if _started.is_set():
        _started.clear()
        wandb.teardown()


def has_credentials() -> bool:
    with as_outage():
        host = wandb.setup().settings.base_url
        try:
            from wandb.sdk.lib import wbauth

            return wbauth.authenticate_session(host=host, source="rankcast", prompt=False) is not None
        except (ImportError, AttributeError, TypeError):
            # The public call is the second choice, since it may rewrite the user's settings file.
            return wandb.login(prompt=False, verify=False)


class WandbRun:
    """One open W&B run."""

    def __init__(
        self,
        run_dir: Path,
        entry: run_index.Entry,
        config: Mapping[str, Any],
        about: About,
        on_trouble: Callable[[str | None], None],
    ) -> None:
        self.entry, self._on_trouble = entry, on_trouble
        options = {name: value for name, value in entry.options.items() if name not in ("mode", "details", "id")}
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
                settings=_settings(init_timeout=TIMEOUTS.wandb_init, stop_fn=lambda: None),
                **options,
            )
            if entry.online and entry.first_row is None:
                if self._run.resumed:
                    self._run.log({}, commit=False)  # until a first call, the SDK gives 0 for the step
                entry.first_row = self._run.step
            self._run.define_metric(values.STEP)
            self._run.define_metric("*", step_metric=values.STEP)
        self._metrics = Metrics(self._run, about)
        self.configure(config)
        self.url = self._run.url if entry.online else None
        self._log, self._log_read = getattr(self._run.settings, "log_internal", None), 0
        self._run_folder = self._run.dir
        self._lost_file: str | None = None
        self._ended, self._is_finishing = threading.Event(), False
        if entry.online:
            threading.Thread(target=self._watch, daemon=True).start()

    def configure(self, config: Mapping[str, Any]) -> None:
        if config:
            with as_outage():
                self._run.config.update(values.config(config), allow_val_change=True)  # type: ignore[no-untyped-call]

    def describe(self, news: About) -> None:
        with as_outage():
            self._metrics.update(news)

    def define(self, key: str) -> None:
        with as_outage():
            self._metrics.define(key)

    def settle_summary(self, run_dir: Path, *, is_whole: bool) -> None:
        with as_outage():
            self._metrics.settle(run_dir, is_whole=is_whole)

    def alert(self, alert: Alert, *, is_news: bool, details: bool) -> None:
        with as_outage():
            alerts.give(self._run, alert, is_news=is_news, details=details)

    def log(self, row: dict[str, Any], number: int) -> None:
        """A resumed run discards rows whose `number` it has passed, so a replay doubles little or nothing."""
        with as_outage():
            self._run.log(row, step=number + (self.entry.first_row or 0), commit=True)

    def log_system(self, stats: dict[str, float], time: float) -> None:
        """These go beside the history, and take none of its steps. Only the SDK's private interface can send them."""
        if not stats:
            return
        interface: Any = getattr(self._run, "_interface", None)
        with as_outage():
            try:
                record = interface._make_record(stats=interface._make_stats(stats))
                record.stats.timestamp.FromMicroseconds(int(time * 1e6))
                interface._publish(record)
            except (AttributeError, TypeError):
                _do_without("how it takes system figures", "its System tab stays empty")

    def check(self) -> None:
        """Raise if wandb-core has given up. It says so only in its log, and `finish` then returns as usual."""
        if self._log is None or (not os.path.exists(self._log) and os.path.isdir(self._run_folder)):
            _do_without("where it keeps its log", "an upload that it gives up on goes unnoticed")
            return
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

    def finish(self, ending: str) -> None:
        """Returns only when all that was logged is in the offline log, or on the server."""
        self._is_finishing = True
        try:
            with as_outage():
                # W&B confirms nothing without a finish. This is its word for a run that stops and will go on.
                if ending == run_index.RUNNING:
                    self._run.mark_preempting()
                self._run.finish(exit_code=_EXIT_CODES.get(ending, 1))
        finally:
            self._ended.set()
        self.check()
        if self._lost_file:
            raise OSError(f"W&B did not take every file ({self._lost_file})")

    def _watch(self) -> None:
        """`log` succeeds through an outage, and only the SDK's private interface tells of the retries."""
        said = None
        try:
            while not self._ended.wait(TIMEOUTS.wandb_watch):
                interface: Any = self._run._interface
                stats = interface.deliver_poll_exit().wait_or(timeout=None).response.poll_exit_response.operation_stats
                status = next((op.error_status for op in stats.operations if op.error_status), None)
                if bool(status) != bool(said):
                    said = status
                    self._on_trouble(status and f"W&B is {status}")
        except (AttributeError, TypeError):
            if not self._is_finishing:
                _do_without("how it tells of retries", "an outage shows only when the run is finished")
        except Exception:  # wandb-core has gone, which the next call reports
            pass
        if said:
            self._on_trouble(None)
