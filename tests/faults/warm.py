"""Starts torchrun jobs as forks of one process that has imported torch, which takes far longer than most jobs do.

It reads an order from each line of stdin, and answers with the pid of a keeper, under which all of the job's processes
stay. torchrun's own code does the rendezvous, watches the ranks and ends them. They are its children, and each has the
arguments, environment and session that it would have had. Only their `exec` is left out, unless the order is `cold`.
"""

import contextlib
import ctypes
import gc
import json
import os
import resource
import runpy
import signal
import subprocess
import sys
import traceback

import torch._dynamo  # DDP imports it
import torch.distributed.fsdp
import torch.distributed.run
from torch.distributed.elastic.multiprocessing.subprocess_handler import SubprocessHandler

from tests.faults import notes
from tests.faults.launcher import kill_descendants

PR_SET_CHILD_SUBREAPER = 36


def serve():
    """Returns in each forked keeper, with its order."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while line := sys.stdin.readline():
        if not (pid := os.fork()):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return json.loads(line)
        print(pid, flush=True)
    kill_descendants(os.getpid())
    os._exit(0)


def keep(order):
    """Returns in the forked launcher. The keeper adopts whatever is orphaned or detached, such as a run's daemon."""
    os.chdir(order["folder"])
    os.environ.update(order["env"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.dup2(1, 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if not (launcher := os.fork()):
        return
    notes.write("launcher", launcher)
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == launcher:
                notes.write("exit", os.waitstatus_to_exitcode(status))
    os._exit(0)


class Rank(subprocess.Popen):
    """A child that was forked before torchrun had threads or signal handlers, and waits for its command."""

    def __init__(self, pid, pipe, args, env):
        self._forked = pid
        super().__init__(args)
        with open(pipe, "w") as file:
            print(json.dumps([args, env]), file=file)

    def _execute_child(self, *_):
        self.pid, self._child_created = self._forked, True


def run_rank(pipe):
    os.setsid()
    with open(pipe) as file:
        (_python, _unbuffered, *sys.argv), env = json.loads(file.readline())
    os.environ.update(env)
    runpy.run_path(sys.argv[0], run_name="__main__")


def launch(order):
    if order["cold"]:
        os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *order["args"]])
    waiting = []
    for _ in range(order["world_size"]):
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            os.close(writer)
            return run_rank(reader)
        os.close(reader)
        waiting.append((pid, writer))
    SubprocessHandler._popen = lambda _, args, env: Rank(*waiting.pop(0), args, env)
    try:
        torch.distributed.run.main(order["args"])
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # Taking torch's modules apart would cost a second.


if __name__ == "__main__":
    order = serve()
    keep(order)
    launch(order)
