"""One job on two hosts. Each has a spool folder of its own and, where namespaces can be made, a network of its own."""

import contextlib
import json
import shutil
import stat
import statistics
import sys
import time

import pytest

import rankcast
from rankcast_core.spool.folders import Spool
from rankcast_core.spool.inbox_folder import LOG
from rankcast_core.transport.discovery import TCP_REQUEST, DaemonRecord
from tests.support import jobs
from tests.support.cluster import Namespace, free_port, has_namespaces, keygen, started, succeeds, with_our_python

TRAINER = """
    import json, pathlib, time
    import torch, torch.distributed as dist
    import rankcast

    dist.init_process_group("gloo")
    run, steps, stop = rankcast.init("run", sinks="files"), [], torch.zeros(1)
    pixels = torch.full((2, 3, 64, 64), 10 * run.rank, dtype=torch.uint8)
    while not stop:
        began, step = time.time(), len(steps)
        time.sleep(0.02)
        stop[0] = pathlib.Path("stop").exists()
        dist.all_reduce(stop)
        logging = time.time()
        assert run.scalar("loss", step + run.rank, step)
        assert step % 10 or run.images("input", pixels, step, ranks="all")
        steps.append((began, time.time() - began, time.time() - logging))
    assert run.close().pending == 0
    pathlib.Path(f"steps-{run.rank}.json").write_text(json.dumps(steps))
    dist.destroy_process_group()
"""
TRAINING, LOGGING = "10.213.0", "10.213.1"


@contextlib.contextmanager
def two_namespaces():
    """Gradients have a cable of their own, so that logging's can be cut alone."""
    with Namespace() as first, Namespace() as second:
        first.join(second, "training", TRAINING)
        first.join(second, "logging", LOGGING)
        yield first, second


def points(run_dir):
    return rankcast.read(run_dir).scalars("loss") if (run_dir / "events.jsonl").exists() else []


def train_through_an_outage(folder, way, per_host, before, outage, *, in_namespaces):
    """Returns each rank's steps as (start, length, time in log calls), and when the outage began and ended."""
    run_dir, world_size = folder / "run", 2 * per_host
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(two_namespaces()) if in_namespaces else None
        prefixes = [host.prefix for host in hosts] if hosts else [[], []]
        env = with_our_python() | ({"GLOO_SOCKET_IFNAME": "training", "RANKCAST_HOST": "logging"} if hosts else {})
        if way == "address":
            address = f"tcp://{f'{LOGGING}.1' if hosts else '127.0.0.1'}:{free_port()}"
            env |= {"RANKCAST_ADDRESS": address, "RANKCAST_KEYS": str(keygen(folder / "keys"))}
            command = [*prefixes[0], "rankcast", "daemon", "--root", folder, "--listen", address]
            daemon = stack.enter_context(started(command, folder / "daemon.log", env))
        launcher = ["torchrun", "--nnodes=2", f"--nproc-per-node={per_host}", f"--master-port={free_port()}"]
        launcher += [f"--master-addr={f'{TRAINING}.1' if hosts else '127.0.0.1'}"]
        script, spools, nodes = jobs.write_script(folder, TRAINER), [folder / "spool-0", folder / "spool-1"], []
        for number, spool in enumerate(spools):
            command = [*prefixes[number], *launcher, f"--node-rank={number}", script]
            node = started(command, folder / f"node-{number}.log", env | {"RANKCAST_SPOOL": str(spool)})
            nodes.append(stack.enter_context(node))

        jobs.wait_for(lambda: len(points(run_dir)) > 10 or any(node.poll() is not None for node in nodes), 120)
        assert [node.poll() for node in nodes] == [None, None], [node.output.read_text() for node in nodes]
        if way == "discovery":
            note = DaemonRecord.read(run_dir)
            assert stat.S_IMODE(DaemonRecord.path(run_dir).stat().st_mode) == 0o600
        time.sleep(before)
        if hosts:
            outage_begins = hosts[1].cut("logging")
        else:
            outage_begins = jobs.stopped(daemon.pid if way == "address" else jobs.daemon_pid(run_dir))
        with outage_begins:
            began = time.time()
            time.sleep(outage)
            ended, written = time.time(), len(points(run_dir))
        (folder / "stop").touch()
        said = "".join(succeeds(node) for node in nodes)
        print(f"all was delivered and the job over {time.time() - ended:.1f} s after the outage")

    timings = [json.loads((folder / f"steps-{rank}.json").read_text()) for rank in range(world_size)]
    assert any(began < start < ended for start, *_ in timings[0][written + 5 :]), "no records were held up"
    steps, history = range(len(timings[0])), rankcast.read(run_dir)
    mean_rank = (world_size - 1) / 2
    assert [(p.step, p.value, p.ranks) for p in points(run_dir)] == [(s, s + mean_rank, world_size) for s in steps]
    assert [(item.step, item.ranks) for item in history.media("input")] == [(s, world_size) for s in steps[::10]]
    assert history.counts["accepted"] == world_size * (len(steps) + len(steps[::10])) == sum(history.counts.values())
    assert not [ring for spool in spools for ring in spool.glob("*.ring")]
    if way == "discovery":
        left = [said.encode(), *(path.read_bytes() for path in run_dir.rglob("*") if path.is_file())]
        assert not any(note.keys.secret.encode() in content for content in left)
    return timings, began, ended


def can_cut():
    return has_namespaces() and shutil.which("nft") is not None


@pytest.mark.parametrize("way", ["address", "discovery"])
def test_a_two_node_job_loses_nothing_in_a_short_outage(tmp_path, way):
    train_through_an_outage(tmp_path, way, 1, 0, 1.5, in_namespaces=can_cut())


@pytest.mark.slow
@pytest.mark.parametrize("way", ["address", "discovery"])
def test_the_same_on_loopback(tmp_path, way):
    train_through_an_outage(tmp_path, way, 1, 0, 1.5, in_namespaces=False)


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("way", ["address", "discovery"])
def test_a_link_cut_for_thirty_seconds(tmp_path, way):
    """`pytest -m slow -s` shows the step times."""
    if not can_cut():
        pytest.skip("it needs root, ip and nft")
    timings, began, ended = train_through_an_outage(tmp_path, way, 2, 15, 30, in_namespaces=True)
    for name, start, end in (("before", began - 15, began), ("during", began, ended)):
        steps = [step for rank in timings for step in rank if start < step[0] < end]
        lengths, calls = ([step[column] * 1000 for step in steps] for column in (1, 2))
        print(
            f"{way}, {name} the cut: median step {statistics.median(lengths):.2f} ms, "
            f"p99 {statistics.quantiles(lengths, n=100)[-1]:.1f} ms, in log calls {statistics.median(calls):.3f} ms"
        )


RANK = """
    import sys, rankcast
    with rankcast.init(sys.argv[1], sinks="files", rank=int(sys.argv[2]), world_size=2) as run:
        run.scalar("loss", run.rank, 0)
"""


@pytest.mark.skipif(not has_namespaces(), reason="without RANKCAST_HOST it listens on every interface")
def test_hosts_find_each_other_with_no_setting_at_all(tmp_path, monkeypatch):
    monkeypatch.delenv("RANKCAST_HOST")
    with two_namespaces() as hosts, contextlib.ExitStack() as stack:
        hosts[0].ip("link", "set", "training", "down")  # so the first address that is advertised leads nowhere
        script, ranks = jobs.write_script(tmp_path, RANK), []
        for rank, host in enumerate(hosts):
            command = [*host.prefix, sys.executable, script, "run", rank]
            env = {"RANKCAST_SPOOL": str(tmp_path / f"spool-{rank}")}
            ranks.append(stack.enter_context(started(command, tmp_path / f"{rank}.log", env)))
        assert [succeeds(rank) for rank in ranks] == ["", ""]
    assert [(point.value, point.ranks) for point in points(tmp_path / "run")] == [(0.5, 2)]


def test_status_reaches_a_daemon_on_another_host(tmp_path):
    with rankcast.init(tmp_path / "run", sinks="files"):
        pid = jobs.daemon_pid(tmp_path / "run")
        done = jobs.cli("status", tmp_path / "run", "--json", env={"RANKCAST_SPOOL": str(tmp_path / "elsewhere")})
    assert json.loads(done.stdout)["pid"] == pid


def test_without_a_shared_folder_a_rank_says_what_to_do(tmp_path):
    done = jobs.run_script(tmp_path, RANK, "only-on-this-host", 1)
    assert "Hosts that share no file system need one `rankcast daemon`, named by RANKCAST_ADDRESS" in done.stderr


def test_a_daemon_with_a_wrong_host_says_so_and_keeps_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKCAST_HOST", "127.0.0.1:80")
    run_dir = (tmp_path / "run").resolve()
    with rankcast.init(run_dir, sinks="files"):
        jobs.daemon_pid(run_dir)
        DaemonRecord.path(run_dir).with_name(TCP_REQUEST).touch()
        jobs.wait_for(lambda: "check RANKCAST_HOST" in (Spool.find().inbox_dir(run_dir) / LOG).read_text())
        for _ in range(2):
            DaemonRecord.path(run_dir).with_name(TCP_REQUEST).touch()
            jobs.wait_for(lambda seen=DaemonRecord.read(run_dir).touched: DaemonRecord.read(run_dir).touched > seen)  # noqa: B008
