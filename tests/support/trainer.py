"""A rank in a process of its own that does what the test tells it, one line of Python at a time."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import rankcast
from rankcast_core.spool.folders import Spool
from tests.support import jobs

LONGEST_CALL = 5.0
"""Seconds. A call that waited for any fault in these tests would take far longer, or for ever."""

_PROGRAM = """
import json, os, signal, sys, time
import numpy as np
import rankcast

slowest = 0.0

def timed(call, *args, **options):
    global slowest
    began = time.monotonic()
    result = call(*args, **options)
    slowest = max(slowest, time.monotonic() - began)
    return result

def scalars(first, last, key="loss", offset=0):
    return [step for step in range(first, last) if timed(run.scalar, key, float(step + offset), step)]

def noise(step, side):
    return np.random.default_rng(step).integers(0, 256, (1, 3, side, side), np.uint8)

def pictures(first, last, side=16, key="view", **options):
    return [step for step in range(first, last) if timed(run.images, key, noise(step, side), step, **options)]

def close(timeout=60):
    began = time.monotonic()
    stats = run.close(timeout)
    assert time.monotonic() - began < timeout + 5, "close missed its deadline"
    return vars(stats)

run = rankcast.init(**json.loads(sys.argv[1]))
print("null", flush=True)
for line in sys.stdin:
    print(json.dumps(eval(line), default=vars), flush=True)
"""


class Trainer:
    """`trainer("scalars(0, 10)")` gives the steps that were accepted. Use it through the `train` fixture."""

    def __init__(self, log, run_dir, env=None, **options):
        self._log = log
        arguments = json.dumps({"run_dir": str(run_dir), "sinks": ["files"], "buffer_bytes": 1 << 20} | options)
        with open(log, "w") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                text=True,
                env=os.environ | (env or {}),
            )
        self.result()

    def __call__(self, expression):
        self.send(expression)
        return self.result()

    def send(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def result(self):
        line = self.process.stdout.readline()
        assert line, f"the trainer has ended: {self.stderr}"
        return json.loads(line)

    @property
    def stderr(self):
        return self._log.read_text()

    def lines(self, words=""):
        """What rankcast has said on stderr that has these words in it."""
        return [line for line in self.stderr.splitlines() if "rankcast:" in line and words in line]

    def close(self, timeout=60):
        """The stats. It checks that no call has waited, and that `close` keeps its deadline."""
        assert self("slowest") < LONGEST_CALL
        return self(f"close({timeout})")

    def kill(self):
        self.process.kill()
        self.process.wait()


def steps(run_dir, key="loss"):
    history = rankcast.read(run_dir)
    return [point.step for point in history.scalars(key) or history.media(key)]


def manifest(run_dir):
    return json.loads((Path(run_dir) / "run.json").read_text())


def spool_contents():
    return sorted(name for folder in Spool.find().folders for name in os.listdir(folder))


def await_empty_spool():
    jobs.wait_for(lambda: not spool_contents())


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    jobs.wait_for(lambda: not jobs.is_running(pid))


def crash(run_dir, trainers, *last_words):
    """The loss of a whole job. What the trainers log as `last_words` gets no further than their rings."""
    pid = jobs.daemon_pid(run_dir)
    with jobs.stopped(pid):
        for trainer in trainers:
            for expression in last_words:
                trainer(expression)
            trainer.kill()
        kill(pid)
