"""Which run folder an `init` gets. The ranks of a job agree on that with no collective, and none waits for another.

Whoever comes first writes a claim into the folder, one for each launch. Another rank of that job joins the first claim
under its name or id that it has not joined already.
"""

import contextlib
import itertools
import json
import os
import platform
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rankcast._api import rank_detection
from rankcast.wandb._settings import generate_id
from rankcast.wandb.errors import UsageError
from rankcast_core.errors import FormatError
from rankcast_core.io import processes
from rankcast_core.io.atomic_write import replace_file
from rankcast_core.runfolder import layout, outcomes
from rankcast_core.timeouts import TIMEOUTS

_CLAIMS = Path(layout.PRIVATE, "wandb-claims")
_NAME_BYTES = 120


class Claim(NamedTuple):
    id: str
    wandb_id: str
    """The same, until a rewind. W&B cannot take steps back, so from then on the run is another one there."""
    first_step: int
    is_auto: bool
    """Whether a later `resume="auto"` may go on with it."""
    job: dict[str, Any]
    time: float
    pid: int
    fingerprint: str


class Place(NamedTuple):
    folder: Path
    number: int
    """Of the claim. One past the first is a resume."""
    claim: Claim

    @property
    def path(self) -> Path:
        return self.folder / _CLAIMS / str(self.number)

    def note_end(self, next_step: int) -> None:
        """For a resume where the run itself is on another host."""
        with contextlib.suppress(OSError):
            replace_file(self.path.with_suffix(".end"), str(next_step).encode(), draft=f".{generate_id()}.draft")


def folder_name(text: str) -> str:
    name = re.sub(r"^[.\s]|[/\\\0-\x1f]", "_", text).replace(":", "-")
    return name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")


def choose(project: Path, wanted: Mapping[str, Any], rank: int, world_size: int, *, may_be_elsewhere: bool) -> Place:
    """`wanted` is from `_settings.gather`. Raises `UsageError` if its `resume` cannot be obeyed."""
    run_id, resume = wanted.get("id"), wanted["resume"]
    # Hosts of one job may differ on these two.
    job: dict[str, Any]
    job = {k: v for k, v in rank_detection.job(os.environ, world_size).items() if k not in ("attempt", "address")}
    job |= {"world_size": world_size, "shared": run_id or wanted.get("name")}
    if world_size > 1 and os.environ.get("LOCAL_WORLD_SIZE") == str(world_size):
        job["host"] = platform.node()  # a like job on another host has the same default port, and may share `runs/`
    pid, moment = os.getpid(), wanted.get("resume_from") or wanted.get("fork_from")
    new_id, step = run_id or generate_id(), moment.step + 1 if moment else 0
    own = Claim(new_id, new_id, step, resume == "auto", job, time.time(), pid, processes.fingerprint(pid))
    if "resume_from" in wanted:
        own = own._replace(wandb_id=f"{new_id[:100]}-{generate_id()}")
    base = folder_name(job["shared"] or own.id)
    earlier = _earlier(project, base, run_id, resume) if resume else None
    if earlier and _joins(earlier, job, rank):
        return earlier
    if earlier and run_id is None and _is_alive(earlier):  # it has not finished because it is another's, still training
        earlier = None
    if earlier and resume == "never":
        raise UsageError(f"the run {run_id!r} exists, in {earlier.folder}; use another id, or resume='allow'")
    free: Iterator[Place] = (Place(folder, 1, own) for folder in _numbered(project, base))
    if earlier:
        same = own._replace(id=earlier.claim.id, wandb_id=earlier.claim.wandb_id, first_step=_next_step(earlier))
        later = (Place(earlier.folder, at, own if moment else same) for at in itertools.count(earlier.number + 1))
        free = later if run_id else itertools.chain([next(later)], free)  # only one job may take it up unasked
    elif resume == "must" and not may_be_elsewhere:
        raise UsageError(f"there is no run with the id {run_id!r} in {project}; check the id, or use resume='allow'")
    while True:
        place = next(free)
        if (place.number > 1 or _is_empty(place.folder)) and _create(place):
            place.path.with_suffix(f".rank-{rank}").touch()
            return place
        if (other := _load(place.folder, place.number)) and _joins(other, job, rank):
            return other


def _numbered(project: Path, base: str) -> Iterator[Path]:
    return (project / (f"{base}-{number}" if number > 1 else base) for number in itertools.count(1))


def _earlier(project: Path, base: str, run_id: str | None, resume: str) -> Place | None:
    """The last claim of the newest run with this id. With none, that of an automatic run which did not finish."""
    if run_id is None and resume != "auto":
        return None
    named = list(itertools.takewhile(os.path.exists, _numbered(project, base))) if run_id else []
    for folders in (named, project.glob("*")):  # a folder has its run's name, if its id was made up
        firsts = [it for folder in folders if (it := _load(folder, 1))]
        if fitting := [it for it in firsts if it.claim.id == run_id or (run_id is None and it.claim.is_auto)]:
            last = max(fitting, key=lambda place: place.claim.time)
            while later := _load(last.folder, last.number + 1):
                last = later
            return last if run_id or not _has_finished(last) else None
    return None


def _launches(folder: Path) -> list[dict[str, Any]]:
    with contextlib.suppress(OSError, FormatError):
        return [launch for launch in layout.read_manifest(folder)["launches"] if isinstance(launch, dict)]
    return []


def _has_finished(place: Place) -> bool:
    if launches := _launches(place.folder):
        return launches[-1].get("outcome") == outcomes.FINISHED
    return place.path.with_suffix(".end").exists()


def _is_alive(place: Place) -> bool:
    """A process on another host cannot be seen, so there only a run that has just begun counts."""
    if place.path.with_suffix(".end").exists():
        return False
    if (is_running := processes.is_running(place.claim.pid, place.claim.fingerprint)) is not None:
        return is_running
    return time.time() - place.claim.time < TIMEOUTS.same_job


def _next_step(place: Place) -> int:
    steps = [step + 1 for launch in _launches(place.folder)[-1:] if type(step := launch.get("last_step")) is int]
    with contextlib.suppress(OSError, ValueError):
        steps.append(int(place.path.with_suffix(".end").read_bytes()))
    return max([place.claim.first_step, *steps])


def _is_empty(folder: Path) -> bool:
    try:
        return set(os.listdir(folder)) <= {layout.PRIVATE}
    except FileNotFoundError:
        return not folder.is_symlink()
    except OSError:
        return not os.path.lexists(folder)  # what is wrong with its parent shows when it is made


def _create(place: Place) -> bool:
    """False if another process has been quicker."""
    place.path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(place.path, "x") as file:
            file.write(json.dumps(place.claim._asdict()))
    except FileExistsError:
        return False
    return True


def _load(folder: Path, number: int) -> Place | None:
    path = folder / _CLAIMS / str(number)
    with contextlib.suppress(OSError, ValueError, TypeError):
        for _ in range(200):  # its writer has made the file, and is about to fill it
            if (content := path.read_bytes()) or time.time() - path.stat().st_mtime > TIMEOUTS.first_point:
                break
            time.sleep(0.01)
        claim = Claim(**json.loads(content))
        return Place(folder, number, claim._replace(first_step=int(claim.first_step), time=float(claim.time)))
    return None


def _joins(place: Place, job: dict[str, Any], rank: int) -> bool:
    """Whether the claim is this job's and lacked this rank, which it now has."""
    claim = place.claim
    if claim.job != job or job["world_size"] == 1 or not job["shared"]:
        return False
    is_running = processes.is_running(claim.pid, claim.fingerprint)
    if not is_running and time.time() - claim.time > (
        TIMEOUTS.same_job if is_running is None else TIMEOUTS.first_point
    ):
        return False
    try:
        place.path.with_suffix(f".rank-{rank}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
