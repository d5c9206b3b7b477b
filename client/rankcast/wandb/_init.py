"""`wandb.init`."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rankcast
from rankcast._api import job_settings, rank_detection
from rankcast._api.init import is_enabled
from rankcast._process.warn import say, warn
from rankcast.wandb import _config, _current, _folders, _gym, _real, _settings, _tensorboard
from rankcast.wandb._run import Run
from rankcast.wandb.errors import UsageError
from rankcast_core import env
from rankcast_core.errors import FormatError
from rankcast_core.runfolder import layout
from rankcast_core.runfolder.about import ABOUT, About
from rankcast_core.schema import sink_specs, wandb_settings
from rankcast_core.schema.sink_specs import WANDB
from rankcast_core.schema.wandb_settings import DISABLED, OFFLINE
from rankcast_core.timeouts import TIMEOUTS

_DESCRIPTION = ("name", "group", "tags", "notes")
_OF_AN_ACCOUNT = ("anonymous", "force", "save_code", "magic")
"""Arguments that mean nothing without W&B's server."""


def init(
    entity: str | None = None,
    project: str | None = None,
    dir: Any = None,
    id: str | None = None,
    name: str | None = None,
    notes: str | None = None,
    tags: Any = None,
    config: Any = None,
    config_exclude_keys: Any = None,
    config_include_keys: Any = None,
    allow_val_change: bool | None = None,
    group: str | None = None,
    job_type: str | None = None,
    mode: str | None = None,
    *,
    reinit: bool | str | None = None,
    resume: bool | str | None = None,
    resume_from: str | None = None,
    fork_from: str | None = None,
    tensorboard: bool | None = None,
    sync_tensorboard: bool | None = None,
    monitor_gym: bool | None = None,
    settings: Any = None,
    **others: Any,
) -> Run:
    """Begin a run in `runs/<project>/`, or with `id` and `resume` go on with one. The arguments are wandb's.

        run = wandb.init(project="unet", name="first", config={"lr": 3e-4})

    Ranks of one job that give the same `id`, or else the same `name`, share the run.
    """
    given = {"entity": entity, "project": project, "dir": dir, "id": id, "name": name, "notes": notes, "tags": tags}
    given |= {"group": group, "job_type": job_type, "mode": mode, "reinit": reinit, "resume": resume}
    given |= {"resume_from": resume_from, "fork_from": fork_from, "sync_tensorboard": sync_tensorboard or tensorboard}
    wanted = _settings.gather(given, settings)
    if unknown := sorted(others.keys() - _OF_AN_ACCOUNT):
        warn(f"wandb.init does not know {', '.join(unknown)}, and goes on without.")
    is_prompt = "ipykernel" in sys.modules
    reinit = str(wanted.get("reinit", "default")).lower()
    if reinit in ("true", "finish_previous") or (reinit == "default" and is_prompt):
        for run in list(_current.runs):
            run.finish()
    elif _current.runs and reinit != "create_new" and not _current.runs[-1].disabled:
        if wanted["resume"] == "must":
            raise UsageError("a run cannot be resumed while another is open; finish() that one first")
        say("wandb.init() returns the run that is open. For a new one, call finish() first or pass reinit=True.")
        return _current.runs[-1]

    values = _first_config(config, config_include_keys, config_exclude_keys)
    may_change = bool(allow_val_change) or is_prompt
    if wanted["mode"] == DISABLED or not is_enabled(None):
        wanted["id"] = wanted.get("id") or _settings.generate_id()
        run = Run(rankcast.init(tempfile.gettempdir(), enabled=False), wanted, None, may_change=may_change)
    else:
        run = _open(wanted, may_change)
        if wanted["sync_tensorboard"] or _tensorboard.is_patched():
            _tensorboard.follow(run._rows)
        if monitor_gym:
            _gym.monitor()
    run.config.update(values, allow_val_change=True)
    _current.runs.append(run)
    if reinit != "create_new":
        _current.choose(run)
    return run


def _first_config(config: Any, include: Any, exclude: Any) -> dict[Any, Any]:
    files = ["config-defaults.yaml"] * os.path.isfile("config-defaults.yaml")
    files += filter(None, os.environ.get("WANDB_CONFIG_PATHS", "").split(","))
    if os.environ.get("WANDB_SWEEP_ID"):
        warn(
            "a sweep's agent started this job, but its values reach the script only as arguments, not in wandb.config."
        )
    own = _config.as_mapping(None if isinstance(config, _current.BeforeInit) else config).items()
    defaults = {key: value for file in files for key, value in _config.as_mapping(file).items()}
    return defaults | {
        key: value for key, value in own if (not include or key in include) and key not in (exclude or ())
    }


def _open(wanted: dict[str, Any], may_change: bool) -> Run:
    rank, world_size = rank_detection.settle(None, None)
    sinks, is_remote = _sinks(wanted), bool(env.ADDRESS.text())
    project = Path("runs", _folders.folder_name(wanted["project"]))
    root = Path(os.path.abspath(os.path.expanduser(wanted.get("dir", "."))))
    may_be_elsewhere = is_remote or (WANDB in sinks and _may_upload(wanted))
    try:
        place = _folders.choose(root / project, wanted, rank, world_size, may_be_elsewhere=may_be_elsewhere)
    except OSError as error:  # as wandb does
        warn(f"{root / project} cannot be written ({error.strerror}), so the run goes to the temporary folder.")
        root = Path(tempfile.gettempdir())
        place = _folders.choose(root / project, wanted, rank, world_size, may_be_elsewhere=may_be_elsewhere)
    if fork := wanted.get("fork_from"):
        warn(f"this run begins at step {fork.step + 1}, without a copy of the history of {fork.id!r}.")
    # Under a shared daemon, runs from other hosts may have any name. The id is unique.
    by_id = _folders.folder_name(place.claim.id)
    remote = project / (place.folder.name if place.folder.name.startswith(by_id) else by_id)
    wanted["may_share"], wanted["id"] = "id" in wanted or "name" in wanted, place.claim.id
    config, summary, about = _earlier(place) if place.number > 1 else ({}, {}, About())
    wanted = {name: it for name in _DESCRIPTION if (it := getattr(about, name))} | wanted
    options = {name: wanted[name] for name in ("project", "entity", "job_type") if name in wanted}
    window = TIMEOUTS.optional_ranks if wanted["may_share"] else 0
    before = job_settings.SCRIPT.set(job_settings.WandbScript(options | {"id": place.claim.wandb_id}, window))
    try:
        inner = rankcast.init(
            remote if is_remote else place.folder,
            sinks=sinks,
            resume_step=place.claim.first_step if "resume_from" in wanted else None,
            **{name: wanted[name] for name in _DESCRIPTION if name in wanted},
        )
    finally:
        job_settings.SCRIPT.reset(before)
    run = Run(inner, wanted, place, may_change=may_change)
    run.config._items.update(config)
    run._rows.figures.newest.update(summary)
    run._rows.figures.assigned.update(about.summary)
    if place.claim.pid == os.getpid():
        say(f"{'resuming' if run.resumed else 'logging to'} {inner.dir}")
    return run


def _sinks(wanted: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The usual ones and W&B, unless `RANKCAST_SINKS` has the list."""
    sinks = sink_specs.parse(None)
    is_usable = _real.is_whole() and wandb_settings.read().get("mode") != DISABLED
    if is_usable and not env.SINKS.text():
        sinks[WANDB] = {}
    elif not (is_usable or env.ADDRESS.text()):
        sinks.pop(WANDB, None)
    if WANDB in sinks and wanted["mode"] == OFFLINE:
        sinks[WANDB]["mode"] = OFFLINE
    return sinks


def _may_upload(wanted: Mapping[str, Any]) -> bool:
    has_key = os.environ.get("WANDB_API_KEY") or os.path.exists(os.path.expanduser(os.environ.get("NETRC", "~/.netrc")))
    return bool(has_key) and wanted["mode"] != OFFLINE and "mode" not in wandb_settings.read()


def _earlier(place: _folders.Place) -> tuple[dict[str, Any], dict[str, Any], About]:
    """The config, summary and description of the run that is resumed."""
    with contextlib.suppress(OSError, ValueError, FormatError):
        history = rankcast.read(place.folder)
        return history.config, history.summary, About(layout.read_manifest(place.folder).get(ABOUT))
    return {}, {}, About()
