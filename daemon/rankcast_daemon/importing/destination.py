"""The run folder that a streamed log goes to. It takes every record of the log, and writes what it does not have."""

import hashlib
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from rankcast_core import limits
from rankcast_core.io import removal
from rankcast_core.runfolder import about, layout
from rankcast_core.runfolder.events import json_number
from rankcast_daemon.aggregate.launches import CLOSED, INCOMPLETE, Launch
from rankcast_daemon.importing import values
from rankcast_daemon.importing.append import entry, new_id
from rankcast_daemon.importing.containers import Records
from rankcast_daemon.importing.earlier import IMPORT, Earlier, count_point
from rankcast_daemon.importing.report import LeftOut, Report
from rankcast_daemon.importing.table import Choices
from rankcast_daemon.render.result import Rendered
from rankcast_daemon.store.run_writer import RunWriter

_BATCH_EVENTS, _BATCH_BYTES = 5000, 4 << 20
_SEQ_PER_BYTE = 16
"""A point's `seq` is this many times its record's offset, plus its place in the record."""
_FEW_REPEATS = 100
_STAGED = re.compile(r"import-\d+\.\w+")


@dataclass(frozen=True)
class LogFile:
    path: Path
    size: int
    identity: str
    """The same however much the file grows, and wherever it is moved."""

    @classmethod
    def of(cls, path: Path, records: Callable[[Path, Report], Records], choices: Choices, count: int = 2) -> "LogFile":
        """It is known by its name, its first `count` records, and the options that change what it gives."""
        first = [content for _, content in itertools.islice(records(path, Report()), count)]
        known = ascii((path.name, first, choices.prefix, choices.step, sorted(choices.skip)))
        return cls(path, path.stat().st_size, hashlib.sha256(known.encode()).hexdigest()[:16])


@dataclass
class Facts:
    """What a log says of its run as a whole."""

    config: dict[str, Any] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)
    host: str = ""
    environment: dict[str, Any] = field(default_factory=dict)
    outcome: str | None = None


class Destination:
    """Call `begin_file`, then `at` for each record and the methods for its values, and at last `finish`.

    The caller holds the run's lock. Nothing is made until there is something to write.
    """

    def __init__(
        self, run_dir: Path, files: Sequence[LogFile], choices: Choices, report: Report, update: Callable[[int], None]
    ) -> None:
        self.report, self.choices = report, choices
        self.started: float | None = None
        """When the run began, if the log says so before its first point."""
        self._run_dir, self._files, self._update = run_dir, files, update
        self._manifest, self._earlier = layout.read_manifest(run_dir), Earlier(run_dir, {it.identity for it in files})
        if self._earlier.has_others and not self._earlier.launches and not choices.prefix:
            cure = "use another folder, or pass --prefix NAME to keep both"
            raise ValueError(f"{run_dir} already holds another run; {cure}")
        self._entries = {Launch.from_summary(it).number: it for it in self._manifest["launches"]}
        self._launches = dict(self._earlier.launches)
        self._newest = max([self._earlier.newest_launch, *self._entries])
        self._launch = self._earlier.launches.get(self._newest)
        self._writer = RunWriter(run_dir, run_dir / layout.PRIVATE)
        self._length = self._writer.length()
        self._prefix = f"{prefix}/" if (prefix := choices.prefix.strip("/")) else ""
        self._batch: list[dict[str, Any]] = []
        self._staged: list[Path] = []
        self._repeats: dict[str, tuple[int, int]] = {}
        """By key, the step of its last file, and how many before that had the same step."""
        self._file, self._is_named = files[0], False
        self._seq, self._reached, self._offset, self._flushed_at, self._bytes_before = 0, -1, 0, 0, 0
        self._time = 0.0
        self._is_listed = False

    @property
    def is_current(self) -> bool:
        """Whether an earlier import has all of the log."""
        is_listed = all(self._entries.get(number, {}).get("status") == CLOSED for number in self._launches)
        return is_listed and all(self._earlier.sizes.get(file.identity) == file.size for file in self._files)

    def begin_file(self, file: LogFile) -> None:
        self._flush()
        self._bytes_before += self._offset
        self._file, self._is_named, self._reached = file, False, self._earlier.reached.get(file.identity, -1)
        self._offset = self._flushed_at = self._seq = 0
        self._time = self._time or file.path.stat().st_mtime

    def at(self, offset: int, time: object = None) -> None:
        """The values that follow are from the record at this offset. Without a sound time, the last one holds."""
        self._offset, self._seq = offset, offset * _SEQ_PER_BYTE
        if isinstance(time, int | float) and 0 < time < 1e11:
            self._time = float(time)
        if len(self._batch) >= _BATCH_EVENTS or offset - self._flushed_at >= _BATCH_BYTES:
            self._flush()

    def leave_out(self, what: str, count: int = 1) -> None:
        if self._seq >= self._reached and count:
            self.report.left_out[what] += count

    def note(self, text: str) -> None:
        if self._seq >= self._reached:
            self.report.notes.append(text)

    def scalar(self, key: str, step: int, value: float) -> None:
        if self._takes(key, step):
            self._add_point("scalar", key, step)["value"] = json_number(value)

    def point(self, key: str, step: int, make: Callable[..., Rendered], *arguments: Any) -> None:
        """`make(*arguments)` is called only if the run lacks this point."""
        if not self._takes(key, step):
            return
        try:
            made = make(*arguments)
        except LeftOut as what:
            return self.leave_out(str(what))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            return self.leave_out("malformed values")
        self._add_point(made.kind, key, step).update(made.data | self._stage(made, key, step))
        if len(self._staged) >= 64:
            self._flush()

    def restart(self, step: int) -> None:
        """The job began again, and its earlier points from this step on are superseded."""
        self._seq += 1
        if self._seq <= self._reached:
            return
        if self._earlier.has_others:  # a resume would hide their points too
            return self.note(f"the job restarted at step {step:,}; as the run has other logs too, nothing is hidden")
        self.note(f"the job restarted at step {step:,}, so its earlier points from that step on are hidden")
        self._name_file()
        self._begin_launch(step)
        self._name_file()

    def finish(self, facts: Facts) -> None:
        described = dict(facts.about)
        for section in ("metrics", "summary"):
            named = described.get(section, {}).items()
            described[section] = {self._prefix + key: it for key, it in named if key not in self.choices.skip}
        for rule in described["metrics"].values():
            rule["x"] = rule.get("x") and self._prefix + rule["x"]
        if self._earlier.has_others:  # this log does not speak for the whole run
            facts, described = Facts(facts.config), {name: described[name] for name in ("metrics", "summary")}
        config, described = values.strict(facts.config), about.About(values.strict(described)).fields
        if not (self._launch or self._earlier.launches or config or described):
            return
        self._name_file()
        assert self._launch is not None
        if config:
            self._add("config", config=config)
            self._manifest["config"] |= config
        if described:
            self._add(about.ABOUT, about=described)
            known = about.About(self._manifest.get(about.ABOUT)).fields
            self._manifest[about.ABOUT] = about.merge(known, about.entries(described))
        if facts.environment:
            environment = values.strict(facts.environment)
            self._add("environment", host=values.sound_text(facts.host), rank=0, environment=environment)
        if facts.outcome:
            self._add("end", outcome=facts.outcome)
        for file in self._files:
            self._add(IMPORT, file=file.identity, name=values.sound_text(file.path.name), size=file.size)
        self._flush()
        self._launch.status, self._launch.outcome = CLOSED, facts.outcome
        self._write_manifest()

    def _takes(self, key: str, step: int) -> bool:
        self._seq += 1
        if self._seq <= self._reached or key in self.choices.skip:
            return False
        if not key or len(self._prefix) + len(key) > limits.KEY_CHARACTERS:
            self.leave_out(f"values whose name is empty or past {limits.KEY_CHARACTERS} characters")
            return False
        if abs(step) > limits.STEP:
            self.leave_out("values whose step is past 64 bits")
            return False
        return True

    def _add_point(self, kind: str, key: str, step: int) -> dict[str, Any]:
        if not self._is_named:
            self._name_file()
        assert self._launch is not None
        event = {
            "kind": kind,
            "launch": self._launch.number,
            "step": step,
            "key": self._prefix + key,
            "time": self._time,
            "ranks": 1,
            "seq": self._seq,
        }
        self._batch.append(event)
        count_point(self._launch, step)
        self.report.imported[kind] += 1
        return event

    def _add(self, kind: str, **fields: Any) -> None:
        assert self._launch is not None
        self._batch.append({"kind": kind, "launch": self._launch.number, "time": self._time} | fields)

    def _name_file(self) -> None:
        if self._launch is None:
            self._begin_launch(None)
        if not self._is_named:
            self._is_named = True
            self._add(IMPORT, file=self._file.identity, name=values.sound_text(self._file.path.name))

    def _begin_launch(self, resume_step: int | None) -> None:
        if self._launch is not None:
            self._launch.status = CLOSED
        self._newest += 1
        started = self._time if self._launch else self.started or self._time
        launch = Launch(self._newest, new_id(), started, 1, resume_step, {0})
        self._launch = self._launches[launch.number] = launch
        self._is_named = self._is_listed = False
        event = launch.event()
        if resume_step is not None:
            del event["cut"]  # TensorBoard cuts every key at that step, as a resume without it does
            event["seq"] = self._seq
        self._batch.append(event)

    def _stage(self, made: Rendered, key: str, step: int) -> dict[str, Any]:
        """Write a point's files where `RunWriter` takes them from."""
        if made.file is None:
            return {}
        folder, staged = self._run_dir / layout.PRIVATE, {}
        if not self._repeats:
            layout.inside(self._run_dir, folder).mkdir(parents=True, exist_ok=True)
            removal.remove(removal.matching(folder, _STAGED))  # those of an import that was killed
        for role, file in ({"": made.file} | made.extras).items():
            self._staged.append(path := folder / f"import-{len(self._staged)}{file.suffix}")
            with open(path, "xb") as output:
                staged[role] = path.name, output.write(file.content)
        last_step, repeats = self._repeats.get(key, (step, -1))
        self._repeats[key] = step, (repeats := repeats + 1 if last_step == step else 0)
        if repeats <= _FEW_REPEATS:
            return {"staged": staged}
        # A script that gives no step has all its pictures at 0, and the writer would try every name in turn.
        return {"staged": staged, "path": f"{layout.key_folder(self._prefix + key)}/step-{step:09d}-{repeats}"}

    def _flush(self) -> None:
        self._flushed_at = self._offset
        self._update(self._bytes_before + self._offset)
        if not self._batch:
            return
        assert self._launch is not None
        if self._is_listed and all(event["kind"] == "scalar" and event["key"].isascii() for event in self._batch):
            with open(self._run_dir / layout.EVENTS, "ab") as file:  # several times quicker than the writer
                self._length += file.write(msgspec.json.Encoder().encode_lines(self._batch))
            self._batch = []
            return
        try:
            written = self._writer.append(self._batch, self._length, [])
        finally:
            removal.remove(self._staged)
        self._length, self._batch, self._staged = written.length, [], []
        for event, _ in written.failures:
            self.report.imported[event["kind"]] -= 1
            self._launch.counts["accepted"] -= 1
            self.report.left_out["values that could not be written"] += 1
        if not self._is_listed:
            self._launch.status, self._is_listed = INCOMPLETE, True
            self._write_manifest()

    def _write_manifest(self) -> None:
        self._entries |= {number: entry(launch) for number, launch in self._launches.items()}
        launches = [self._entries[number] for number in sorted(self._entries)]
        counts = {name: sum(int(it["counts"].get(name, 0)) for it in launches) for name in layout.COUNTS}
        self._writer.write_manifest(self._manifest | {"launches": launches, "counts": counts})
