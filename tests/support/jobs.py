"""Real processes for tests: scripts, torchrun jobs, the command line and daemons."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from rankcast_core.spool.folders import Spool
from rankcast_core.transport.connection import Unreachable
from rankcast_core.transport.discovery import GivenAddress
from rankcast_daemon.admin.status_client import RunningDaemon, ask_status


def wait_for(condition, timeout=60):
    """The first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} stayed false for {timeout} s"
        time.sleep(0.02)
    return result


def write_script(folder, source, name="script.py"):
    path = Path(folder) / name
    path.write_text(textwrap.dedent(source))
    return path


def _run(command, cwd, env, check):
    done = subprocess.run(
        [sys.executable, *map(str, command)], cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def run_script(folder, source, *args, env=None, check=True):
    return _run([write_script(folder, source), *args], folder, env, check)


def start_script(folder, source, *args, env=None, name="script.py", **options):
    """A running script with text pipes. The caller ends it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, str(write_script(folder, source, name)), *map(str, args)]
    return subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), text=True, **pipes | options)


def torchrun(folder, source, ranks, *args, env=None, check=True):
    launcher = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    launcher += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return _run(
        [*launcher, write_script(folder, source), *args], folder, {"GLOO_SOCKET_IFNAME": "lo"} | (env or {}), check
    )


def cli(*args, env=None, check=True):
    return _run(["-m", "rankcast_daemon", *args], None, env, check)


def status(run_dir=None, address=None):
    """The report of a run's own daemon or of the one at an address, or None if it does not answer."""
    locator = GivenAddress(address) if address else RunningDaemon(Spool.find(), Path(run_dir).resolve())
    try:
        return ask_status(locator)
    except Unreachable:
        return None


def daemon_pid(run_dir):
    """The pid of the run's self-started daemon, once it has opened the run."""
    return wait_for(lambda: (report := status(run_dir)) and report["runs"] and report["pid"])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def daemon(root, address=None, *args, env=None, **options):
    """A real `rankcast daemon`. The process has the address from its ready line as `.address`."""
    address = address or f"ipc://{Spool.find().disk.parent / 'daemon.socket'}"
    command = [sys.executable, "-m", "rankcast_daemon", "daemon", "--root", root, "--listen", address, *args]
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | (env or {}), **options
    ) as process:
        try:
            process.address = next(word for word in process.stdout.readline().split() if "://" in word)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(40)
            finally:
                process.kill()
