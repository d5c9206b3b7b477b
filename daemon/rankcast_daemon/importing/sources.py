"""The runs in a file or a tree of other tools' logs, and where each goes below the destination."""

import itertools
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Literal

from rankcast_core.runfolder import layout
from rankcast_core.schema import paths
from rankcast_daemon.importing import containers, wandb_files
from rankcast_daemon.importing.from_tensorboard import Part, events
from rankcast_daemon.importing.report import Report

Tool = Literal["tensorboard", "wandb", "text"]

TEXT_LOGS = ("metrics.csv", "progress.csv", "scalars.json")
"""Lightning's, stable-baselines3's and mmengine's. In a tree, one stands for a folder that has no other log."""
_OURS = paths.RESERVED | {layout.MEDIA, "kept"}
_HPARAMS = [f"_hparams_/{name}" for name in ("experiment", "session_start_info", "session_end_info")]
_LFS = b"version https://git-lfs"
_PEEK = 200


@dataclass
class Source:
    tool: Tool
    folder: Path
    files: dict[Path, Part] = field(default_factory=dict)
    """In the order to read them."""
    target: PurePath = field(default_factory=PurePath)


def of_file(path: Path) -> Source:
    """Raises `ValueError`."""
    head = _head(path) if path.is_file() else b""
    if head.startswith(_LFS):
        raise ValueError(_only_a_pointer(path))
    tool: Tool = "text"
    if head.startswith(containers.WANDB_MAGIC) or path.suffix == ".wandb":
        tool = "wandb"
    elif containers.is_event_file(head) or _is_named_as_events(path.name):
        tool = "tensorboard"
    return Source(tool, Path(os.path.realpath(path.parent)), {path: Part()})


def in_tree(root: Path, destination: Path, notes: list[str]) -> list[Source]:
    """Both paths are real. Hidden folders, and what rankcast itself exported, are passed over."""
    found: list[Source] = []
    wandb_folders: set[Path] = set()
    for name, folders, names in os.walk(root, onerror=lambda error: notes.append(f"cannot look inside: {error}")):
        folder = Path(name)
        is_ours = layout.MANIFEST in names and layout.EVENTS in names
        folders[:] = sorted(it for it in folders if not it.startswith(".") and not (is_ours and it in _OURS))
        for link in filter(Path.is_symlink, (folder / it for it in folders)):
            if not Path(os.path.realpath(link)).is_relative_to(root):
                notes.append(f"did not follow the link {link}; import it by its own name")
        # W&B links to the event files that it mirrors, which are another run's.
        is_in_wandb = not wandb_folders.isdisjoint([folder, *folder.parents])
        files = [folder / it for it in sorted(names) if _may_be_a_log(it)]
        files = [it for it in files if not (is_in_wandb and it.is_symlink()) and _is_readable(it, notes)]
        own = [] if is_in_wandb else _wandb_runs(folder, files, notes)
        if own:
            wandb_folders.add(folder / "files")
        if logs := [it for it in files if _is_named_as_events(it.name)]:
            own.append(Source("tensorboard", folder, dict.fromkeys(logs, Part())))
        if not own and not is_in_wandb and not is_ours:
            own = [Source("text", folder, {it: Part()}) for it in files if it.name in TEXT_LOGS]
        for source in own:
            is_alone = len(own) == 1 or source.tool == "tensorboard"
            found.append(
                replace(source, target=folder.relative_to(root) / ("" if is_alone else min(source.files).stem))
            )
    return _clear_of_run_files(_with_subfolders_joined(found), destination)


def _is_named_as_events(name: str) -> bool:
    return "tfevents" in name and not name.endswith((".csv", ".json", ".jsonl", ".txt", ".profile-empty"))


def _may_be_a_log(name: str) -> bool:
    is_named = _is_named_as_events(name) or name.endswith(".wandb") or name in TEXT_LOGS
    return is_named and not name.startswith("._")  # macOS leaves those beside each file


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(64)


def _only_a_pointer(path: Path) -> str:
    return f"{path} is only a Git LFS pointer; fetch the file with git lfs pull"


def _is_readable(path: Path, notes: list[str]) -> bool:
    try:
        if not path.is_file():
            notes.append(f"left out {path}, which is a broken link or no plain file")
        elif _head(path).startswith(_LFS):
            notes.append(_only_a_pointer(path))
        else:
            return True
    except OSError as error:
        notes.append(f"left out {path}: {error.strerror}")
    return False


def _wandb_runs(folder: Path, files: list[Path], notes: list[str]) -> list[Source]:
    logs = [it for it in files if it.suffix == ".wandb"]
    if not logs:
        texts = (
            folder / inner / name for name in (wandb_files.HISTORY, wandb_files.SUMMARY) for inner in ("files", "")
        )
        logs = [it for it in texts if os.path.isfile(it) and not it.is_symlink() and not it.parent.is_symlink()][:1]
    return [Source("wandb", folder, {it: Part()}) for it in logs if _is_readable(it, notes)]


def _with_subfolders_joined(found: list[Source]) -> list[Source]:
    """`add_scalars` and `add_hparams` write to subfolders of a run. Several of the latter are a sweep of runs."""
    runs = {source.folder: source for source in found if source.tool == "tensorboard"}
    results: dict[Path, list[Source]] = {}
    for folder, source in list(runs.items()):
        if not (above := [runs[parent] for parent in folder.parents if parent in runs]):
            continue
        tags = [_first_tags(path) for path in source.files]
        if len(tags) == 1 and tags[0][:3] == _HPARAMS and len(set(tags[0])) == len(tags[0]) < _PEEK and all(tags[0]):
            results.setdefault(above[0].folder, []).append(source)
        elif len(distinct := set(itertools.chain(*tags))) == 1 and (tag := distinct.pop()):
            for run in above:
                name = folder.relative_to(run.folder).as_posix()
                # tensorboardX's form, and torch's. The former has `_` in a tag for each sign that its folder keeps.
                leads = f"{tag}/", f"{tag.replace('/', '_')}_"
                if name.startswith(leads) or re.sub(r"[^-/\w.]", "_", name).startswith(leads[0]):
                    run.files |= dict.fromkeys(source.files, Part({tag: f"{tag}/{name[len(tag) + 1 :]}"}))
                    del runs[folder]
                    break
    for folder, (source, *others) in results.items():
        if not others and folder in runs and source.folder not in results:
            runs[folder].files |= dict.fromkeys(runs.pop(source.folder).files, Part(is_result=True))
    handed_down: set[Path] = set()
    for folder, source in runs.items():
        # Keras has the hyperparameters above `train` and `validation`, where they would describe no curve.
        if folder.parent in runs and folder.name in ("train", "validation"):
            outer = runs[folder.parent].files
            settings = [path for path in outer if {*_HPARAMS}.issuperset(_first_tags(path))]
            source.files |= dict.fromkeys(settings, Part())
            if len(settings) == len(outer):
                handed_down.add(folder.parent)
        source.files = dict(sorted(source.files.items(), key=lambda it: (it[1].is_result, _began(it[0]), it[0])))
    kept = runs.keys() - handed_down
    return [source for source in found if source.tool != "tensorboard" or source.folder in kept]


def _first_tags(path: Path) -> list[str]:
    """Those of scalars and hyperparameters. Any other value gives an empty one."""
    found: list[Any] = []
    for _, event in itertools.islice(events(path, Report()), _PEEK + 1):
        found += (it.tag if it.HasField("simple_value") or it.tag in _HPARAMS else "" for it in event.summary.value)
        if "" in found:
            break
    return found


def _began(path: Path) -> float:
    """Names have only the second, and do not sort by it if they have a prefix."""
    return next((float(event.wall_time) for _, event in events(path, Report())), 0.0)


def _clear_of_run_files(found: list[Source], destination: Path) -> list[Source]:
    """A run inside another may not take a name that run folders use, such as `wandb`."""
    runs = {source.target for source in found}
    for source in found:
        original, target = PurePath(), PurePath()
        for part in source.target.parts:
            is_taken = part in _OURS and (original in runs or (destination / target / layout.EVENTS).exists())
            original, target = original / part, target / (f"{part}-imported" if is_taken else part)
        source.target = target
    return found
