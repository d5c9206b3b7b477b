"""Running jobs, and watching each run folder until the verdict is in."""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import rankcast
from rankcast_core.runfolder import alerts, events
from tests.faults import notes, score
from tests.faults.launcher import Launcher
from tests.support.cluster import Daemon

LINGER = 5
"""Seconds of watching after the verdict or the job's end, for an accusation that comes late."""
PATIENCE = 15
"""Seconds beyond the target, so that a late alert is told from none."""


def run_all(jobs, width, keep_in):
    """Gives each job's result as it comes. The folders of those that do not pass are moved to `keep_in`."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="faults-"))).resolve()
        pool = ThreadPoolExecutor(width)
        stack.callback(pool.shutdown, cancel_futures=True)
        daemon = None
        if any(job.remote for job in jobs):
            with contextlib.redirect_stdout(None):
                daemon = stack.enter_context(Daemon(folder).running({"RANKCAST_STATE": str(folder / "state")}))
        launcher = stack.enter_context(Launcher())
        trials = {pool.submit(trial.run, launcher): trial for trial in (Trial(job, folder, daemon) for job in jobs)}
        for done in as_completed(trials):
            if not done.result().passed:
                shutil.move(trials[done].folder, keep_in)
            yield done.result()


class Trial:
    def __init__(self, job, folder, daemon=None):
        self.job, self.folder = job, folder / job.name
        self.run_dir = (daemon.root if job.remote else self.folder) / job.name
        self._env = {"RANKCAST_STATE": str(self.folder / "state")}
        if job.remote:
            self._env |= {"RANKCAST_ADDRESS": daemon.address, "RANKCAST_KEYS": str(daemon.keys)}
        if not job.writer:
            self._env["RANKCAST_SINKS"] = "files"
        self._versions, self._offset = [], 0
        self._injected = self._right = self._ended = None
        self._is_terminated = False

    def run(self, launcher):
        self.folder.mkdir()
        with (
            tempfile.TemporaryDirectory(prefix="faults-", dir="/dev/shm", ignore_cleanup_errors=True) as spool,
            launcher.running(self.job, self.folder, self._env | {"RANKCAST_SPOOL": spool}),
        ):
            limit = time.time() + 60 + self.job.pause * 2 + self._planned_steps() * self.job.step_seconds * 5
            while launcher.is_open and time.time() < (self._deadline() or limit):
                time.sleep(0.05)
                self._look()
            result = self._judge()
            if self.job.remote and self.run_dir.exists():  # as it was judged: the daemon outlives the job
                with contextlib.suppress(shutil.Error):
                    shutil.copytree(self.run_dir, self.folder / self.job.name)
        return result

    def _planned_steps(self):
        return self.job.step if self.job.fault else self.job.steps

    def _look(self):
        job, now = self.job, time.time()
        for event, offset in events.scan(self.run_dir, self._offset):
            self._offset = offset
            if event and (alert := alerts.of_event(event)):
                self._versions.append(alert)
                self._right = self._right or (now if score.is_right(job, alert) else None)
        self._injected = self._injected or min(notes.read(self.folder, "injected-*"), default=None)
        self._ended = self._ended or (now if notes.read(self.folder, "exit") else None)
        is_due = self._injected and job.terminate_after is not None and now > self._injected + job.terminate_after
        if is_due and not self._is_terminated and not self._ended:
            self._is_terminated = True
            os.kill(*notes.read(self.folder, "launcher"), signal.SIGTERM)

    def _deadline(self):
        """When to stop watching, once that is known."""
        job = self.job
        if not self._injected:
            return self._ended and self._ended + 2
        if self._ended:
            return max(self._ended, self._right or 0) + (LINGER if self._right else PATIENCE)
        if job.is_ended_by_launcher or job.target == "crash":
            return self._injected + 60
        if self._right:
            return self._right + LINGER
        return self._injected + (job.stall_timeout or score.TARGETS.get(job.target) or 0) + PATIENCE

    def _judge(self):
        job, exits = self.job, notes.read(self.folder, "exit")
        is_as_planned = self._injected if job.fault else exits == [0]
        if not is_as_planned or not self._offset:
            said = f"torchrun's exit code: {exits or 'none'}; {self._offset} bytes of events; see output.txt"
            return score.Result(job.name, score.BROKEN, said, bool(job.fault))
        standing = list(rankcast.read(self.run_dir).alerts)
        self._look()
        verdict = (score.of_fault if job.fault else score.of_healthy)(job, standing, self._versions)
        seconds = self._right and self._right - self._injected
        return score.Result(job.name, *verdict, bool(job.fault), job.target, seconds)
