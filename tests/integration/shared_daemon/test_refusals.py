"""What a client with a good key still may not do."""

import contextlib
import os
import time
from pathlib import Path

import numpy as np
import pytest
import zmq

import rankcast
from rankcast_core.protocol import wire
from rankcast_core.protocol.records import Identity
from rankcast_core.schema import paths
from rankcast_core.transport import keys
from rankcast_core.transport.connection import Connection, Unreachable
from rankcast_core.transport.discovery import GivenAddress
from tests.support import jobs, wandb_server
from tests.support.cluster import Daemon, get, secrets_in

PICTURE = np.zeros((1, 3, 4, 4), np.uint8)


def offer(daemon, run="refused", sinks=None, frames=()):
    """A first offer, made without the client's own checks."""
    stream = os.urandom(16).hex()
    identity = Identity(stream, stream, run, daemon.address, 0, 1, None, time.time(), 600.0, sinks or {}, "")
    with contextlib.closing(Connection(GivenAddress(daemon.address))) as link:
        return link.ask(wire.Offer(stream, identity.pack(), 0, 0, b"", time.time()), frames)


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    yield tmp_path / "outside"
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "/../escaped", "/", ".", "a/.rankcast/b", "x" * 300])
def test_a_run_name_stays_under_the_root(daemon, name):
    with pytest.raises(Unreachable, match="the daemon refused"):
        offer(daemon, name)
    assert not (daemon.folder / "escaped").exists()


def test_a_run_name_through_a_link_is_refused(daemon, outside):
    (daemon.root / "link").symlink_to(outside)
    for name in ("link", "link/run"):
        with pytest.raises(Unreachable, match="leads outside"):
            offer(daemon, name)


def test_keys_paths_and_absolute_names_stay_inside(daemon, outside, monkeypatch):
    run_dir = daemon.root / outside.relative_to("/")
    (run_dir / "media").mkdir(parents=True)
    for link in ("media/linked", "door"):
        (run_dir / link).symlink_to(outside)
    up = os.path.relpath(outside, run_dir / "media")
    with rankcast.init(outside) as run:
        for key in (up, str(outside), "linked", "good"):
            assert run.images(key, PICTURE, 0)
        assert run.images("by/link", PICTURE, 0, path="door/a.png")
        with pytest.warns(UserWarning, match="inside the folder"):
            assert not run.images("by/dots", PICTURE, 0, path=f"media/{up}/a.png")
        monkeypatch.setattr(paths, "media_path", Path)  # a client that does not check
        assert run.images("unchecked/dots", PICTURE, 0, path=f"media/{up}/a.png")
        assert run.images("unchecked/absolute", PICTURE, 0, path=f"{outside}/a.png")
    history = rankcast.read(run_dir)
    assert set(history.keys()) == {up, str(outside), "good"}
    assert all(history.media(key)[0].path.resolve().is_relative_to(run_dir) for key in history.keys())  # noqa: SIM118
    assert (history.counts["failed"], history.counts["rejected"]) == (4, 1)


@pytest.mark.parametrize("name", ["tensorboard", ".rankcast", "gallery", "events.jsonl", "run.json", "index.html"])
def test_a_link_among_a_runs_own_files_is_refused(daemon, outside, name):
    run_dir = daemon.root / f"linked-{name}"
    run_dir.mkdir()
    (run_dir / name).symlink_to(outside if name[1:].isalpha() else outside / name)
    with pytest.raises(Unreachable, match="leads outside"):
        offer(daemon, run_dir.name, {"tensorboard": {}})


@pytest.mark.parametrize(
    ("sinks", "said"),
    [
        ({"wandb": {}}, "sink 'wandb' is not allowed on this daemon; choose from console, files, tensorboard"),
        ({"os:system": {}}, "not allowed"),
        ({"console": {"keys": "a"}}, "option 'keys' of sink 'console' is not allowed"),
        ({"tensorboard": {"logdir": "/"}}, "no option 'logdir'"),
    ],
)
def test_a_sink_or_option_that_is_not_allowed_is_refused(daemon, sinks, said):
    with pytest.raises(Unreachable, match=said):
        offer(daemon, sinks=sinks)
    assert not (daemon.root / "refused").exists()


def test_a_refused_run_warns_and_trains_on(daemon, tmp_path):
    source = """
        import rankcast
        run = rankcast.init("refused", sinks=["wandb"])
        print(run.scalar("loss", 1, 0), run.close(timeout=1).pending)
    """
    done = jobs.run_script(tmp_path, source)
    assert done.stdout.split() == ["True", "1"]
    assert "sink 'wandb' is not allowed" in done.stderr


def test_an_oversized_message_is_refused(daemon):
    with pytest.raises(Unreachable, match="past the daemon's limit of 16 MiB"):
        offer(daemon, sinks={"console": {"keys": "k" * wire.FRAME_BYTES}})
    with pytest.raises(Unreachable, match="past the limit of 24 MiB"):
        offer(daemon, frames=[bytes(wire.CREDIT_BYTES)] * 4)

    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = map(
            str.encode, keys.load_client(daemon.keys)
        )
        with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            socket.connect(daemon.address)
            socket.send(bytes(wire.FRAME_BYTES + 1))
            assert monitor.poll(30_000), "the daemon did not hang up"
        assert not socket.poll(0)
    assert daemon.status()["pid"] == daemon.process.pid


def command_lines(pid):
    lines = [Path(f"/proc/{pid}/cmdline").read_bytes()]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                lines += command_lines(child)
    return lines


def test_no_secret_is_in_a_log_an_output_or_a_command_line(tmp_path, monkeypatch, capsys):
    daemon = Daemon(tmp_path, 'log_level = "debug"')
    (tmp_path / "wandb-key").write_text(wandb_server.KEY + "\n")
    monkeypatch.setenv("RANKCAST_KEYS", str(daemon.keys))
    with wandb_server.Server() as wandb:
        env = {"WANDB_BASE_URL": wandb.url, "WANDB_API_KEY_FILE": str(tmp_path / "wandb-key")}
        with daemon.running(env), rankcast.init("run", address=daemon.address, sinks="wandb") as run:
            run.scalar("loss", 2, 0)
            assert run.flush().pending == 0
            seen = command_lines(daemon.process.pid)
            assert len(seen) >= 3
            seen += [str(daemon.status()).encode(), get(daemon.http, "/metrics")[1].encode()]
        assert wandb.run.series("loss") == [(0, 2)], "the key in the file was used"
    seen += [path.read_bytes() for path in (tmp_path / "log", *daemon.root.rglob("*")) if path.is_file()]
    seen += ["".join(capsys.readouterr()).encode()]
    for secret in (wandb_server.KEY, *secrets_in(daemon.keys)):
        assert not any(secret.encode() in content for content in seen)
