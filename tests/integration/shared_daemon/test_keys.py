import shutil
import stat

import pytest

import rankcast
from rankcast_core.protocol import wire
from rankcast_core.transport.connection import Connection, Unreachable
from rankcast_core.transport.discovery import GivenAddress
from rankcast_daemon import cli
from rankcast_daemon.admin.status_client import ask_status
from tests.support import jobs
from tests.support.cluster import ANY_PORT, keygen, secrets_in


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_keys_are_private_and_never_overwritten(tmp_path, capsys):
    folder = keygen(tmp_path / "keys", "--client", "vision")
    before = contents(folder)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))} == {0o600, 0o700}
    assert len(set(secrets_in(folder))) == 3

    keygen(folder)
    for args in ([folder, "--client", "vision"], [folder, "--client", "../up"], [folder / "clients/vision"]):
        assert cli.main(["keygen", *map(str, args)]) == 1
    assert contents(folder) == before
    said = "".join(capsys.readouterr())
    assert "nothing was changed" in said and "never overwritten" in said and "cannot name a client" in said
    assert not any(secret in said for secret in secrets_in(folder))


def test_keygen_does_not_let_a_removed_client_back_in(tmp_path):
    (keygen(tmp_path) / "allowed/client.key").unlink()
    assert not list((keygen(tmp_path) / "allowed").iterdir())


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("none", "wants a key and none was given"),
        ("another daemon's", "did not accept these keys"),
        ("unknown", "does not allow this client key"),
        ("missing", "client.key_secret is missing"),
        ("damaged", "is not the key file that its name says"),
    ],
)
def test_a_bad_key_is_refused_in_words(daemon, tmp_path, monkeypatch, capsys, fault, said):
    folder = keygen(tmp_path / "keys")
    monkeypatch.setenv("RANKCAST_KEYS", "" if fault == "none" else str(folder))
    if fault == "unknown":
        shutil.copy(daemon.keys / "server.key", folder)
    elif fault == "missing":
        (folder / "client.key_secret").unlink()
    elif fault == "damaged":
        (folder / "client.key_secret").write_text('public-key = "short"')
    assert cli.main(["status"]) == 1
    assert said in capsys.readouterr().err


def test_a_rank_with_an_unknown_key_is_told_and_delivers_once_it_is_allowed(daemon, tmp_path, monkeypatch, capsys):
    folder = keygen(tmp_path / "keys")
    shutil.copy(daemon.keys / "server.key", folder)
    monkeypatch.setenv("RANKCAST_KEYS", str(folder))
    run = rankcast.init("newcomer")
    assert run.scalar("loss", 1, 0)
    jobs.wait_for(lambda: "does not allow this client key" in capsys.readouterr().err)
    assert run.stats().pending == 1 and not (daemon.root / "newcomer").exists()

    shutil.copy(folder / "allowed/client.key", daemon.keys / "allowed/newcomer.key")
    assert run.close().pending == 0
    assert [point.value for point in rankcast.read(daemon.root / "newcomer").scalars("loss")] == [1]


def refusal(link):
    try:
        link.ask(wire.StatusQuery())
    except Unreachable as error:
        return str(error)


def test_a_removed_client_is_shut_out_though_it_is_connected(daemon):
    (daemon.keys / "allowed/damaged.key").write_text("not a key")
    link = Connection(GivenAddress(daemon.address, keygen(daemon.keys, "--client", "guest") / "clients/guest"))
    try:
        jobs.wait_for(lambda: refusal(link) is None)
        (daemon.keys / "allowed/guest.key").unlink()
        assert "no longer allowed" in jobs.wait_for(lambda: refusal(link))
    finally:
        link.close()
    assert daemon.status()["pid"] == daemon.process.pid


def test_tcp_without_keys_takes_the_flag_and_is_warned_of(tmp_path):
    second = f"ipc://{tmp_path}/new/s"
    flags = ("--listen", second, "--insecure-no-authentication")
    with open(tmp_path / "log", "w") as log, jobs.daemon(tmp_path / "root", ANY_PORT, *flags, stderr=log) as process:
        assert jobs.status(address=process.address)["pid"] == jobs.status(address=second)["pid"] == process.pid
        assert stat.S_IMODE((tmp_path / "new/s").stat().st_mode) & 0o077 == 0
        with pytest.raises(Unreachable, match="unset it if the daemon has none"):
            ask_status(GivenAddress(process.address, keygen(tmp_path / "keys")))
    assert "open to anyone" in (tmp_path / "log").read_text()
