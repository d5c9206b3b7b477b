"""What the cluster tests share: hosts made of folders or network namespaces, and a daemon on TCP."""

import contextlib
import functools
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from rankcast_core.transport import keys as key_files
from rankcast_core.transport.discovery import GivenAddress
from rankcast_daemon import cli
from rankcast_daemon.admin.status_client import ask_status
from tests.support import jobs

REPOSITORY = Path(__file__).parents[2]
LAUNCHERS = REPOSITORY / "examples/launchers"
ANY_PORT = "tcp://127.0.0.1:0"


def with_our_python():
    """So that the examples' `python` and `torchrun` are those of the tests."""
    return {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def keygen(folder, *args):
    assert cli.main(["keygen", str(folder), *args]) == 0
    return folder


def secrets_in(folder):
    return [key_files.load(path)[1] for path in folder.rglob("*.key_secret")]


def get(url, path):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    with contextlib.closing(connection):
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


class Daemon:
    """A `rankcast daemon` on another "host": it has a spool of its own, so every byte goes by TCP."""

    def __init__(self, folder, config=""):
        self.folder, self.root, self.keys = folder, folder / "root", keygen(folder / "keys")
        self.address = ANY_PORT
        (folder / "rankcast.toml").write_text(f'keys = "keys"\nhttp = 0\n{config}')

    @contextlib.contextmanager
    def running(self, env=None):
        env = {"RANKCAST_SPOOL": str(self.folder / "daemon-spool")} | (env or {})
        flags = ("--config", self.folder / "rankcast.toml")
        with (
            open(self.folder / "log", "a") as log,
            jobs.daemon(self.root, self.address, *flags, env=env, stderr=log) as self.process,
        ):
            self.address = self.process.address
            self.http = [line for line in self.log() if line["message"] == "ready"][-1]["http"]
            yield self

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().splitlines()]

    def status(self, run=""):
        return ask_status(GivenAddress(self.address, self.keys), run, timeout=30)


@contextlib.contextmanager
def started(command, output, env=None, cwd=None):
    """A process that writes to the file `output`. It is ended, with its group, on the way out."""
    with open(output, "w") as file:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=os.environ | (env or {}),
            cwd=cwd or output.parent,
            start_new_session=True,
        )
    process.output = output
    try:
        yield process
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(35)


def succeeds(process, timeout=170):
    code = process.wait(timeout)
    said = process.output.read_text()
    assert code == 0, said
    return said


@functools.cache
def has_namespaces():
    probe = ["unshare", "--net", "ip", "link", "add", "name", "near", "type", "veth", "peer", "name", "far"]
    try:
        return subprocess.run(probe, capture_output=True).returncode == 0 and os.getuid() == 0
    except FileNotFoundError:
        return False


class Namespace:
    """A network of its own, with loopback and no route out."""

    def __init__(self):
        self.name = f"rankcast-test-{os.urandom(4).hex()}"
        self.prefix = ["ip", "netns", "exec", self.name]

    def __enter__(self):
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        self.ip("link", "set", "dev", "lo", "up")
        self.ip("address", "add", "127.0.0.2/8", "dev", "lo")  # with 127.0.0.1 alone, glibc says there is no IPv4
        return self

    def __exit__(self, *_):
        # Launchers leave helpers in sessions of their own. Whatever is in here, a test started.
        for pid in subprocess.check_output(["ip", "netns", "pids", self.name]).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        subprocess.run(["ip", "netns", "delete", self.name], check=True)

    def ip(self, *args):
        subprocess.run(["ip", "-n", self.name, *args], check=True)

    def join(self, other, interface, network):
        """A cable between the two. This end is `network`.1, and the other `network`.2."""
        self.ip("link", "add", "name", interface, "type", "veth", "peer", "name", interface, "netns", other.name)
        for number, end in enumerate((self, other), 1):
            end.ip("address", "add", f"{network}.{number}/24", "dev", interface)
            end.ip("link", "set", "dev", interface, "up")

    @contextlib.contextmanager
    def cut(self, interface):
        """Packets vanish in both directions, and neither end is told."""
        rules = f"""table inet cut {{
            chain in {{ type filter hook input priority 0; iifname "{interface}" drop; }}
            chain out {{ type filter hook postrouting priority 0; oifname "{interface}" drop; }}
        }}"""
        subprocess.run([*self.prefix, "nft", "-f", "-"], input=rules, text=True, check=True)
        try:
            yield
        finally:
            subprocess.run([*self.prefix, "nft", "delete", "table", "inet", "cut"], check=True)
