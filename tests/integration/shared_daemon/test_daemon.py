"""A shared daemon at work, over TCP."""

import os
import signal
import threading

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import rankcast
from rankcast_core.protocol import wire
from rankcast_core.spool.folders import Spool
from rankcast_daemon.app.http_metrics import MetricsServer
from rankcast_daemon.app.multi_run import RootScope
from rankcast_daemon.base.settings import Settings
from rankcast_daemon.server.loop import Server
from tests.support import jobs
from tests.support.cluster import Daemon, get
from tests.support.tensorboard import Reader

SMALL = np.zeros((1, 3, 4, 4), np.uint8)


def metrics(daemon):
    code, text = get(daemon.http, "/metrics")
    assert code == 200
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(sample.name, *(sample.labels[name] for name in sorted(sample.labels))): sample.value for sample in samples}


def points(run_dir, key="loss"):
    return [(point.step, point.value) for point in rankcast.read(run_dir).scalars(key)]


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Makes a daemon that the test may stop."""
    monkeypatch.setenv("RANKCAST_KEYS", str(tmp_path / "keys"))
    return lambda config="": Daemon(tmp_path, config)


@pytest.mark.parametrize("buffer_bytes", [64 << 20, 1 << 16], ids=["from the ring", "from overflow"])
def test_a_tensor_larger_than_a_frame_arrives_whole(daemon, buffer_bytes):
    picture = np.random.default_rng(0).integers(0, 256, (3, 2500, 2500), np.uint8)
    assert picture.nbytes > wire.FRAME_BYTES
    before = metrics(daemon)["rankcast_received_bytes_total",]
    with rankcast.init(f"large/{buffer_bytes}", buffer_bytes=buffer_bytes) as run:
        assert run.images("big", picture[None], 0, padding=0, scale=1) and run.scalar("loss", 1, 0)
    (item,) = rankcast.read(daemon.root / run.dir).media("big")
    with Image.open(item.path) as image:
        assert np.array_equal(np.asarray(image), picture.transpose(1, 2, 0))
    assert points(daemon.root / run.dir) == [(0, 1)]
    assert 1 <= (metrics(daemon)["rankcast_received_bytes_total",] - before) / picture.nbytes < 1.1


def test_a_heavy_run_does_not_starve_a_light_one(daemon):
    """The one render worker is held with the heavy run's jobs, and the light run's picture arrives all the same."""
    with rankcast.init("heavy") as heavy, rankcast.init("light") as light:
        heavy.images("picture", SMALL, 0)
        heavy.flush()
        (worker,) = daemon.status()["workers"]
        with jobs.stopped(worker):
            for step in range(1, 61):
                heavy.images("picture", np.zeros((4, 3, 128, 128), np.float32), step)
            jobs.wait_for(lambda: daemon.status("heavy")["runs"][0]["renders"] == 60)
            light.scalar("loss", 1, 0)
            assert light.flush().pending == 0
            light.images("picture", SMALL, 0)
            assert light.flush().pending == 0
            assert len(rankcast.read(daemon.root / "light").media("picture")) == 1
            assert daemon.status("heavy")["runs"][0]["renders"] == 60
    assert len(rankcast.read(daemon.root / "heavy").media("picture")) == 61


def test_metrics_follow_a_run(daemon):
    name = 'odd "name"\n'
    with rankcast.init(name, rank=0, world_size=2) as first, rankcast.init(name, rank=1, world_size=2) as second:
        first.scalar("loss", 1, 7)
        second.scalar("loss", 1, 3)
        jobs.wait_for(lambda: metrics(daemon).get(("rankcast_records_total", "accepted", name)) == 2)
        found = metrics(daemon)
        second.scalar("loss", 1, 7)
    assert (found["rankcast_ranks", name, "open"], found["rankcast_lag_steps", name]) == (2, 4)
    assert found["rankcast_sink_failing", name, "files"] == 0 and found["process_resident_memory_bytes",] > 0
    assert get(daemon.http, "/healthz") == (200, "ok\n") and get(daemon.http, "/")[0] == 404
    assert daemon.http.startswith("http://127.0.0.1:")


def test_health_fails_while_the_loop_is_stuck(tmp_path):
    server, release, leave = Server(Settings(), Spool.find(), RootScope(tmp_path)), threading.Event(), threading.Event()
    monitor = MetricsServer(server, tmp_path, "127.0.0.1", 0, patience=0.2)
    loop = threading.Thread(target=server.serve, args=(leave.is_set,))
    loop.start()
    try:
        jobs.wait_for(lambda: get(monitor.address, "/healthz")[0] == 200)
        server.call_soon(release.wait)
        assert get(monitor.address, "/healthz") == (503, "stuck: the loop has not answered for 0.2 s\n")
        assert get(monitor.address, "/metrics")[0] == 503
        release.set()
        jobs.wait_for(lambda: get(monitor.address, "/healthz")[0] == 200)
    finally:
        release.set()
        leave.set()
        loop.join()
        monitor.shutdown()
        monitor.server_close()


def test_an_idle_run_releases_its_processes_and_goes_on_later(own):
    with own("idle_seconds = 0.5\nmax_runs = 1\nsinks = ['tensorboard']").running() as daemon:

        def processes():
            report = daemon.status()
            return report["workers"] + [sink["pid"] for sink in report["runs"][0]["sinks"].values() if sink.get("pid")]

        with rankcast.init("run", address=daemon.address, sinks="files") as run:
            run.images("picture", SMALL, 0)
            run.scalar("loss", 1, 0)
            jobs.wait_for(lambda: daemon.status()["runs"])
            busy = jobs.wait_for(processes)
            run.flush()
            jobs.wait_for(lambda: not processes() and not any(map(jobs.is_running, busy)))

            waiting = rankcast.init("one too many", address=daemon.address, sinks="files")
            waiting.scalar("loss", 5, 0)
            jobs.wait_for(lambda: any("max_runs" in line.get("reason", "") for line in daemon.log()))
            run.scalar("loss", 2, 1)
        assert waiting.close().pending == 0
    assert Reader(daemon.root / "run").scalars("loss") == [(0, 1), (1, 2)]
    assert points(daemon.root / "one too many") == [(0, 5)]


def test_a_run_outlives_a_kill_and_a_drain_of_its_daemon(own):
    daemon = own()

    def accepted():
        return sum(run["counts"]["accepted"] for run in daemon.status()["runs"])

    with daemon.running():
        runs = [rankcast.init("run", address=daemon.address, sinks="files", rank=r, world_size=2) for r in (0, 1)]
        runs[0].scalar("loss", 1, 0)
        runs[0].images("picture", SMALL, 0)
        jobs.wait_for(lambda: accepted() == 2 and len(daemon.status()["runs"][0]["ranks"]) == 2)
        daemon.process.kill()
    runs[1].scalar("loss", 3, 0)
    runs[0].scalar("loss", 5, 1)  # it waits for rank 1, and only the drain writes it
    with daemon.running():
        jobs.wait_for(lambda: accepted() == 4)
        daemon.process.send_signal(signal.SIGTERM)
        jobs.wait_for(lambda: get(daemon.http, "/healthz") == (503, "draining\n"))
        assert daemon.process.wait(40) == 0
        assert daemon.process.stdout.read() == ""
    assert points(daemon.root / "run") == [(0, 2), (1, 5)]
    assert [line["message"] for line in daemon.log()][-1] == "stopped"

    for rank, run in enumerate(runs):
        run.scalar("loss", rank, 2)
    with daemon.running():
        assert [run.close().pending for run in runs] == [0, 0]
    history = rankcast.read(daemon.root / "run")
    assert points(daemon.root / "run") == [(0, 2), (1, 5), (2, 0.5)]
    assert len(history.media("picture")) == 1 and history.counts["accepted"] == 6


def test_a_ring_that_a_dead_rank_left_on_the_daemons_host_is_delivered(own, tmp_path):
    daemon = own()
    with daemon.running({"RANKCAST_SPOOL": os.environ["RANKCAST_SPOOL"]}), jobs.stopped(daemon.process.pid):
        source = "import os, rankcast; rankcast.init('run', sinks='files').scalar('loss', 4, 0); os._exit(0)"
        env = {"RANKCAST_ADDRESS": daemon.address.replace("127.0.0.1", "localhost")}
        jobs.run_script(tmp_path, source, env=env)
        os.kill(daemon.process.pid, signal.SIGCONT)
        jobs.wait_for(lambda: (daemon.root / "run/events.jsonl").exists() and points(daemon.root / "run"))
    assert points(daemon.root / "run") == [(0, 4)]
