"""`wandb.Run`, over a run of rankcast's."""

from __future__ import annotations

import atexit
import datetime
import enum
import glob as globbing
import os
import sys
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any

import rankcast
from rankcast._api.torch_compile import outside_graphs
from rankcast._encode.about import description
from rankcast._process.warn import Once
from rankcast.wandb import _current, _tensorboard, _unsupported
from rankcast.wandb._artifacts import Artifact
from rankcast.wandb._config import Config
from rankcast.wandb._folders import Place
from rankcast.wandb._rows import Metric, Rows
from rankcast.wandb._settings import Settings
from rankcast.wandb._summary import OF_CURVES, Summary
from rankcast.wandb.errors import Error, UnsupportedError, UsageError
from rankcast_core import limits
from rankcast_core.runfolder.outcomes import FAILED
from rankcast_core.schema import wandb_settings

_SUMMARIES = (*OF_CURVES, "first", "best", "copy", "none")
_OF_EVERY_POINT = ("_step", "_runtime", "_timestamp")
_LEVELS: dict[str, Any] = {"INFO": "info", "WARN": "warning", "ERROR": "error"}


class AlertLevel(enum.Enum):
    INFO, WARN, ERROR = "INFO", "WARN", "ERROR"


def _described(name: str) -> Any:
    """An attribute that the script may also set."""

    def change(run: Run, value: Any) -> None:
        value = tuple(map(str, value)) if name == "tags" else value
        run._wanted[name] = value
        run._inner._describe(name, {}, lambda: description(**{"tags": None, name: value}))

    return property(lambda run: tuple(run._wanted.get(name, ())) if name == "tags" else run._wanted.get(name), change)


@outside_graphs
class Run:
    """What `wandb.init` returns. Its calls and attributes are wandb's."""

    name, notes, tags = map(_described, ("name", "notes", "tags"))
    sweep_id = sweep_url = None

    def __init__(self, inner: rankcast.Run, wanted: dict[str, Any], place: Place | None, *, may_change: bool) -> None:
        """`wanted` is from `_settings.gather`. A disabled run has no `place`."""
        self._inner, self._wanted, self._place = inner, wanted, place
        self.id, self.project, self.entity = wanted["id"], wanted["project"], wanted.get("entity", "")
        self.group, self.job_type = wanted.get("group", ""), wanted.get("job_type", "")
        self.path = "/".join(filter(None, (self.entity, self.project, self.id)))
        self.dir = self.sync_dir = str(place.folder if place else inner.dir)
        self.url = (place.folder / "index.html").as_uri() if place else None
        self.project_url = place.folder.parent.as_uri() if place else None
        self.disabled, self.resumed = place is None, place is not None and place.number > 1
        self.offline = wanted["mode"] == "offline" or wandb_settings.read().get("mode") == "offline"
        self.start_time, self.starting_step = time.time(), place.claim.first_step if place else 0
        wanted.setdefault("name", place.folder.name if place else f"dummy-{self.id}")
        self._rows = Rows(inner, self.starting_step, may_share=wanted.get("may_share", False))
        self.config = Config(inner.update_config, may_change=may_change)
        self.summary = Summary(self._rows.figures, self.log)
        self._is_finished, self._once = False, Once()
        self._alerted: dict[str, float] = {}
        self._watched: dict[int, Any] = {}
        self._settle_at_exit()

    def _settle_at_exit(self) -> None:
        atexit.register(self._settle)  # after the stream's own hook, so that it runs before that one
        if (process := sys.modules.get("multiprocessing.process")) and process.parent_process():
            from multiprocessing import util

            util.Finalize(None, self._settle, exitpriority=0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_watched": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._settle_at_exit()

    def __getattr__(self, name: str) -> Any:
        return _unsupported.attribute("run", name)

    def __repr__(self) -> str:
        return f"<rankcast.wandb.Run {self.dir!r}>"

    def __enter__(self) -> Run:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, top: TracebackType | None
    ) -> None:
        if self._leave():
            self._inner.__exit__(kind, error, top)

    @property
    def step(self) -> int:
        """That of the row which the next `log` adds to."""
        return self._rows.step

    _step = step

    @property
    def settings(self) -> Settings:
        mode = "disabled" if self.disabled else "offline" if self.offline else "online"
        named = {sdk: getattr(self, name) for name, sdk in wandb_settings.SDK_NAMES.items()}
        named |= {"run_url": self.url, "resume": self._wanted["resume"]}
        return Settings(
            **named, run_id=self.id, mode=mode, files_dir=self.dir, sync_dir=self.dir, _offline=self.offline
        )

    _settings = settings

    @property
    def _attach_id(self) -> Run:
        """Lightning pickles this for the processes that it spawns, and gives it to `wandb._attach` there."""
        return self

    def get_url(self) -> str | None:
        return self.url

    def get_project_url(self) -> str | None:
        return self.project_url

    def project_name(self) -> str:
        return str(self.project)

    def _label(self, *_: Any, **__: Any) -> None:
        """Libraries name themselves with this, for W&B's usage statistics."""

    def log(self, data: Mapping[str, Any], step: Any = None, commit: bool | None = None, sync: Any = None) -> None:
        """Add values to the row at `step`, or to the current one. Without `step`, the row is then committed.

        run.log({"loss": loss, "samples": wandb.Image(x)}, step=step)
        """
        if self._is_finished:
            raise UsageError(f"the run {self.id} has finished; log before finish(), or call init() again")
        if not self.disabled:
            self._rows.log(data, step, commit)

    def define_metric(
        self,
        name: str,
        step_metric: str | Metric | None = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        goal: str | None = None,
        overwrite: bool | None = None,
    ) -> Metric:
        """Choose the axis and the summary of a key, or with a last `*` of all that begin alike."""
        x = step_metric.name if isinstance(step_metric, Metric) else step_metric
        if not isinstance(name, str) or not name or "*" in name[:-1]:
            raise Error(f"define_metric takes a key, perhaps with a * at its end, and not {name!r:.80}")
        if x in _OF_EVERY_POINT or (x == "global_step" and _tensorboard.is_following(self._rows)):
            x = None
        wanted = [word.strip().lower() for word in summary.split(",")] if summary else []
        if not set(wanted) <= set(_SUMMARIES):
            raise Error(f"summary is {summary!r:.80}; use one or more of {', '.join(_SUMMARIES)}")
        best = "max" if str(goal).lower().startswith("max") else "min"
        wanted = [best if word == "best" else word for word in wanted if word != "copy"]
        metric = Metric(name, x, step_sync, wanted or None, hidden, goal)
        if not overwrite and (old := self._rows.metrics.get(name)):
            metric = old._replace(**{field: it for field, it in metric._asdict().items() if it is not None})
        self._rows.define(metric)
        of_curve: Any = next((word for word in wanted if word in OF_CURVES), None)
        if x or of_curve:
            self._inner.define_metric(name, x=x, summary=of_curve)
        return metric

    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> None:
        """Log norms and histograms of weights and gradients, every `log_freq` backward passes."""
        if log not in ("gradients", "parameters", "all", None):
            raise ValueError(f"log is {log!r}; use 'gradients', 'parameters', 'all' or None")
        for model in models if isinstance(models, list | tuple) else [models]:
            if log is not None and log_freq > 0 and self._inner.watch(model, every=int(log_freq), histograms=True):
                self._watched[id(model)] = weakref.ref(model), log_freq
            if log_graph:
                self._inner.graph(model, ranks=self._inner.rank)

    def unwatch(self, models: Any = None) -> None:
        watched, self._watched = self._watched, {}
        if stop := self._inner._stop_watching:
            stop(self._inner)
        ended = list(map(id, models if isinstance(models, list | tuple) else [models]))
        for key, (model, every) in watched.items() if models is not None else ():
            if key not in ended and model() is not None:
                self.watch(model(), log_freq=every)

    def alert(self, title: str, text: str = "", level: Any = None, wait_duration: Any = None) -> None:
        """Raise an alert. Another with that title within `wait_duration`, by default a minute, is left out."""
        if (word := str(getattr(level, "value", level) or "INFO").upper()) not in _LEVELS:
            raise ValueError(f"level is {level!r}; use 'INFO', 'WARN' or 'ERROR'")
        wait = wait_duration.total_seconds() if isinstance(wait_duration, datetime.timedelta) else wait_duration or 60
        if (now := time.monotonic()) >= self._alerted.get(title, -wait) + wait:
            self._alerted[title] = now
            self._inner.alert(f"{title}: {text}".removesuffix(": ")[: limits.ALERT_CHARACTERS], level=_LEVELS[word])

    def mark_preempting(self) -> None:
        self._inner.alert("the job is about to be preempted", level="info")

    def save(self, glob_str: Any = None, base_path: Any = None, policy: str = "live", glob: bool = True) -> list[str]:
        """Note the files' paths, as the text `artifacts`. They are neither copied nor uploaded."""
        if glob_str is None:
            return []
        pattern = os.path.abspath(os.fsdecode(glob_str))
        found = sorted(globbing.glob(pattern)) if glob else [pattern]
        self._note(f"save: {', '.join(found) or pattern}")
        return found

    def log_artifact(
        self, artifact_or_path: Any, name: str | None = None, type: str | None = None, aliases: Any = None, **_: Any
    ) -> Artifact:
        """Note what the artifact names, as the text `artifacts`. Its files are neither copied nor uploaded."""
        artifact = artifact_or_path
        if isinstance(artifact, str | os.PathLike):
            artifact = Artifact(name or Path(artifact_or_path).name, type)
            artifact.add_file(artifact_or_path)
        if not isinstance(artifact, Artifact):
            raise ValueError(f"log_artifact takes a wandb.Artifact or a path, not {artifact!r:.80}")
        artifact.aliases = [aliases] if isinstance(aliases, str) else list(map(str, aliases or ()))
        self._note(artifact.describe())
        return artifact

    def use_artifact(self, artifact_or_name: Any, type: str | None = None, aliases: Any = None, **_: Any) -> Artifact:
        """One that the script has just made is logged, as in wandb. There is none to fetch by name."""
        if not isinstance(artifact_or_name, Artifact):
            raise UnsupportedError(_unsupported.message("run.use_artifact"))
        return self.log_artifact(artifact_or_name, aliases=aliases)

    def log_model(self, path: Any, name: str | None = None, aliases: Any = None) -> None:
        self.log_artifact(path, name, "model", aliases)

    def log_code(self, root: Any = ".", name: str | None = None, *_: Any, **__: Any) -> Artifact:
        return self.log_artifact(root or ".", name or "source", "code")

    def _note(self, named: str) -> None:
        if not self.disabled:
            self._inner.text("artifacts", named, self.step, ranks=self._inner.rank)
            cause = "rankcast keeps no artifacts, so nothing is uploaded or copied"
            self._once.warn("", cause, f"{cause}. What save() and log_artifact() name is listed under 'artifacts'.")

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """End the run, and wait until it is written. An `exit_code` other than 0 marks it as failed."""
        if self._leave():
            if exit_code and (stream := self._inner._recorder.stream):
                stream.setback = {"outcome": FAILED, "error": f"exit code {exit_code}"}
            self._inner.close()

    def _leave(self) -> bool:
        """False if it has finished already."""
        if self._is_finished:
            return False
        _tensorboard.leave(self._rows)
        self._settle()
        atexit.unregister(self._settle)
        self._is_finished = True
        _current.runs[:] = [run for run in _current.runs if run is not self]
        if _current.get() is self:
            _current.choose(None)
        return True

    def _settle(self) -> None:
        # A logger's `__del__` may call `finish` after the exit hooks, when not even `open` is left.
        if not (self._is_finished or sys.is_finalizing()) and self._place is not None:
            self._rows.commit()
            self._rows.figures.settle()
            self._place.note_end(max(self.step, self._rows.figures.newest.get("_step", -1) + 1))


class RunDisabled:
    """Libraries import it for `isinstance`. A disabled run is a `Run`, as in wandb."""
