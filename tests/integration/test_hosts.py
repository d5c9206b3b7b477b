"""What differs between hosts: the terminal's encoding, bound cores, IPv6 alone, and few file descriptors."""

import json
import os
import socket

import pytest

import rankcast
from rankcast_daemon.app import advertise
from tests.support import jobs
from tests.support.cluster import get, keygen
from tests.support.trainer import steps


def test_the_console_escapes_what_the_terminal_cannot_show(tmp_path):
    source = """
        import rankcast
        with rankcast.init("run", sinks=["console"]) as run:
            run.scalars({"\\u03c3": 0.5, "loss": 1.0}, 0)
    """
    env, line = {"PYTHONIOENCODING": "ascii"}, "step 0  loss=1  \\u03c3=0.5\n"
    assert jobs.run_script(tmp_path, source, env=env).stdout == line
    jobs.cli("clean", tmp_path / "run", "--sink", "console", "--yes")
    assert jobs.cli("export", tmp_path / "run", "--to", "console", env=env).stdout == line


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one core")
@pytest.mark.parametrize(
    ("env", "is_freed"),
    [
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, True),
        ({"PMI_RANK": "0"}, True),
        ({"SLURM_PROCID": "0"}, False),
    ],
    ids=["srun", "mpirun", "a batch script"],
)
def test_the_daemon_leaves_the_core_of_a_bound_rank(train, run_dir, env, is_freed):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        trainer = train(env=env, rank=0, world_size=1)
    finally:
        os.sched_setaffinity(0, cores)
    trainer("scalars(0, 1), run.flush()")
    report = jobs.status(run_dir)
    for pid in (report["pid"], report["runs"][0]["sinks"]["gallery"]["pid"]):
        assert (os.sched_getaffinity(pid) >= cores) == is_freed
    assert trainer("len(os.sched_getaffinity(0))") == 1


RESOLVER = """
import socket
real = socket.getaddrinfo
NAMES = {"six.test": ["::1"], "both.test": ["::1", "127.0.0.1"]}
socket.getaddrinfo = lambda host, *args, **options: [
    entry for it in NAMES.get(host, [host]) for entry in real(it, *args, **options)
]
"""


@pytest.fixture
def names(tmp_path, monkeypatch):
    """In every process that the test starts, six.test has only IPv6's loopback address, and both.test both."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(RESOLVER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)


def test_a_shared_daemon_at_a_name_with_only_ipv6(names, train, tmp_path, monkeypatch):
    monkeypatch.setenv("RANKCAST_KEYS", str(keygen(tmp_path / "keys")))
    flags = ("--listen", "tcp://both.test:0", "--http", "six.test:0")
    with open(tmp_path / "log", "w") as log, jobs.daemon(tmp_path / "root", "tcp://six.test:0", *flags, stderr=log):
        (ready,) = [
            line for line in map(json.loads, (tmp_path / "log").read_text().splitlines()) if line["message"] == "ready"
        ]
        hosts, _, ports = zip(*(address.rpartition(":") for address in ready["listen"]), strict=True)
        assert hosts == ("tcp://[::1]", "tcp://127.0.0.1")
        trainer = train("job", address=f"tcp://six.test:{ports[0]}")
        trainer("scalars(0, 3)")
        assert trainer.close(20)["pending"] == 0
        assert get(f"http://[::1]:{ready['http'].rpartition(':')[2]}", "/healthz")[0] == 200
    assert steps(tmp_path / "root/job") == [0, 1, 2]


def test_a_self_started_daemon_at_a_name_with_only_ipv6(names, train, run_dir, tmp_path):
    first = train(rank=0, world_size=2, env={"RANKCAST_HOST": "six.test"})
    jobs.daemon_pid(run_dir)
    second = train(rank=1, world_size=2, env={"RANKCAST_SPOOL": str(tmp_path / "other-host")})
    first("scalars(0, 1)"), second("scalars(0, 1, offset=2)")
    assert second.close(20)["pending"] == first.close(20)["pending"] == 0
    assert [(point.value, point.ranks) for point in rankcast.read(run_dir).scalars("loss")] == [(1, 2)]


def test_a_host_with_only_ipv6_advertises_that(monkeypatch):
    monkeypatch.setattr(advertise, "_own_addresses", lambda: {"lo": "127.0.0.1", "eth0": "[2001:db8::1]"})
    assert advertise._reachable_at("") == ("[::]", ["[2001:db8::1]"])
    assert advertise._reachable_at("eth0") == ("[2001:db8::1]", ["[2001:db8::1]"])


def test_init_says_how_many_file_descriptors_it_needs(tmp_path):
    source = """
        import contextlib, os, resource, rankcast
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        held = []
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        while True:
            try:
                run = rankcast.init("run", sinks=["files"])
                break
            except OSError as error:
                print(error)
            os.close(held.pop())
        run.scalar("loss", 1.0, 0)
        assert run.close(30).pending == 0
    """
    done = jobs.run_script(tmp_path, source)
    lines = done.stdout.splitlines()
    assert len(lines) > 3 and all(f"has {free}; " in line and "ulimit -n" in line for free, line in enumerate(lines))
    assert steps(tmp_path / "run") == [0]
