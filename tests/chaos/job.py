"""A four-rank job that is launched again and again in one run folder, and the killing of its processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rankcast_core.runfolder import layout
from tests.chaos import plan
from tests.support import jobs

ROOT = Path(__file__).parents[2]
ODDS = {"daemon": 30, "exporter": 30, "worker": 12, "rank": 14, "job": 2, "close": 3}


@dataclass
class Launch:
    number: int
    first_step: int
    resume_step: int | None
    journals: list[Path]

    def outcomes(self, rank):
        return plan.outcomes(self.journals[rank], self.first_step)

    def last_step(self):
        return max((step for rank in range(plan.RANKS) for _, step, _ in self.outcomes(rank)), default=self.first_step)

    def has_logged(self, calls):
        """Whether every rank has made this many calls."""
        return all(path.exists() and path.stat().st_size >= 2 * calls for path in self.journals)


class Job:
    """With `remote`, it logs to a `rankcast daemon` that cannot see its rings, as if on another host."""

    def __init__(self, folder, *, remote=False, env=None):
        self.folder, self.run_dir = folder, folder / "run"
        self.launches, self.ranks, self.kills = [], [], Counter()
        self.address = f"ipc://{Path(os.environ['RANKCAST_SPOOL']).parent / 'chaos.socket'}" if remote else None
        self._env = os.environ | (env or {})
        self._log = open(folder / "output.txt", "ab")  # noqa: SIM115
        self._shared = None
        self._spared = None
        self._evaluator = None
        self.evaluated_until = 0
        """The last launch that began while the evaluator ran. The evaluator is launch 1, if there is one."""

    def __enter__(self):
        if self.address:
            self._start_shared()
        return self

    def __exit__(self, *_):
        for process in filter(None, [*self.ranks, self._shared, self._evaluator]):
            process.kill()
            process.wait()
        if not self.address and (report := self.status()):
            _kill(report["pid"])
        self._log.close()

    def _python(self, *args, env=None, **options):
        command, env = [sys.executable, "-m", *map(str, args)], self._env | (env or {})
        return subprocess.Popen(command, cwd=ROOT, env=env, stdout=self._log, stderr=self._log, **options)

    def _start_shared(self):
        spool = {"RANKCAST_SPOOL": str(self.folder / "daemon-spool")}
        self._shared = self._python(
            "rankcast_daemon", "daemon", "--root", self.folder, "--listen", self.address, env=spool
        )

    def status(self):
        return jobs.status(self.run_dir, self.address)

    def alive(self):
        return [process for process in self.ranks if process.poll() is None]

    def launch(self, rewind=0):
        """Go on after the last launch's last step, or resume `rewind` steps before that."""
        number = len(self.launches) + 1 + bool(self._evaluator)
        first = max(self.launches[-1].last_step() + 1 - rewind, 0) if self.launches else 0
        journals = [self.folder / f"journal-{number}-{rank}" for rank in range(plan.RANKS)]
        launch = Launch(number, first, first if rewind else None, journals)
        self.launches.append(launch)
        self.ranks = []
        for rank in range(plan.RANKS):
            order = {"run_dir": "run" if self.address else str(self.run_dir), "journals": list(map(str, journals))}
            order |= {"rank": rank, "launch": number, "first_step": first, "resume_step": launch.resume_step}
            env = {"RANKCAST_ADDRESS": self.address or ""}
            self.ranks.append(self._python("tests.chaos.rank", json.dumps(order), env=env, stdin=subprocess.PIPE))
        return launch

    def start_evaluator(self):
        """Call before the first launch."""
        run, env = "run" if self.address else self.run_dir, {"RANKCAST_ADDRESS": self.address or ""}
        self._evaluator = self._python(
            "tests.chaos.evaluator", run, self.folder / "evaluated", env=env, stdin=subprocess.PIPE
        )
        jobs.wait_for(lambda: self._launches_known() == 1)

    def stop_evaluator(self):
        """It logs once more after the daemon has heard of every launch so far, so all of those must spare it."""
        self.evaluated_until = self.launches[-1].number
        jobs.wait_for(lambda: self._launches_known() == self.evaluated_until)
        self._evaluator.stdin.close()
        assert self._evaluator.wait(160) == 0

    def _launches_known(self):
        return len(layout.read_manifest(self.run_dir)["launches"])

    def ask_to_close(self):
        for process in self.ranks:
            process.stdin.close()

    def kill_ranks(self, processes):
        for process in processes:
            process.kill()
            process.wait()
            process.stdin.close()
            self.kills["rank"] += 1

    def strike(self, rng):
        """One random blow. It may find nobody, as when the daemon has not come back yet."""
        (victim,) = rng.choices(list(ODDS), list(ODDS.values()))
        if victim in ("rank", "job", "close"):
            # A launch that a rank never reached would have no journal to be judged by.
            if (alive := self.alive()) and self.launches[-1].has_logged(1):
                if victim == "close":
                    self.ask_to_close()
                else:
                    self.kill_ranks(alive if victim == "job" else [rng.choice(alive)])
        elif victim == "daemon" and self._shared:
            self._shared.kill()
            self._shared.wait()
            self.kills[victim] += 1
            self._start_shared()
        elif (report := self.status()) and (pids := self._pids(victim, report)):
            self.kills[victim] += _kill(rng.choice(pids))

    def _pids(self, victim, report):
        if victim == "daemon":
            return [report["pid"]]
        if victim == "exporter":
            return [sink["pid"] for run in report["runs"] for sink in run["sinks"].values() if sink.get("pid")]
        # A render that dies twice under one daemon is rightly set aside, so each daemon loses one worker at most.
        if report["pid"] == self._spared or not report["workers"]:
            return []
        self._spared = report["pid"]
        return report["workers"]

    def rampage(self, rng, kills, mean_pause=0.3):
        while self.kills.total() < kills:
            if not self.alive():
                self.launch(rewind=rng.choice([0, rng.randrange(1, 40)]))
            time.sleep(rng.expovariate(1 / mean_pause))
            self.strike(rng)

    def finish(self):
        """Let the survivors close, then deliver the rest as a user would."""
        self.ask_to_close()
        for process in self.ranks:
            process.wait(160)
        jobs.cli("drain", "run" if self.address else self.run_dir, env=self._env)
        jobs.wait_for(self._is_quiet, 120)

    def _is_quiet(self):
        report = self.status()
        return bool(report and not report["runs"] and not report["opening"]) if self.address else report is None


def _kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        return True
    return False
