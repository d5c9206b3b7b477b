"""Starting jobs through `warm.py`, and ending every process that they started."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from tests.faults import notes
from tests.support import jobs

ROOT = Path(__file__).parents[2]


def kill_descendants(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while children := parent.children(recursive=True):
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            time.sleep(0.05)


class Launcher:
    def __enter__(self):
        env = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "RANKCAST_HOST": "127.0.0.1"}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-u", "-m", "tests.faults.warm"]
        self._server = subprocess.Popen(command, env=os.environ | env, start_new_session=True, **pipes)
        self._starting = threading.Lock()
        return self

    def __exit__(self, *_):
        self._server.communicate()

    @property
    def is_open(self):
        return not self._server.stdin.closed

    @contextlib.contextmanager
    def running(self, job, folder, env):
        """Jobs start one at a time, so that those that are running keep their pace."""
        args = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        args += [f"--rdzv-id={job.name}", f"--nproc-per-node={job.world_size}", f"--log-dir={folder / 'torchrun'}"]
        args += [str(Path(__file__).with_name("train.py")), json.dumps(dataclasses.asdict(job))]
        order = {"folder": str(folder), "env": env, "args": args, "world_size": job.world_size, "cold": job.cold}
        with contextlib.ExitStack() as stack:
            with self._starting:
                print(json.dumps(order), file=self._server.stdin, flush=True)
                keeper = psutil.Process(int(self._server.stdout.readline()))
                stack.callback(lambda: keeper.is_running() and kill_descendants(keeper.pid))
                jobs.wait_for(lambda: notes.read(folder, "started-*") or notes.read(folder, "exit"), 120)
            yield
