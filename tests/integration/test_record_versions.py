"""The client's side of a record that is newer than the daemon."""

import pytest

import rankcast
from rankcast_core.protocol import records
from rankcast_core.schema.kinds import KINDS
from rankcast_core.schema.reductions import REDUCTIONS
from tests.support import jobs


@pytest.fixture
def newer(monkeypatch):
    """In this process, the reduction "max" and the kind "text" are of a version that no daemon knows yet."""
    monkeypatch.setitem(REDUCTIONS, "max", REDUCTIONS["max"]._replace(since=records.VERSION + 1))
    monkeypatch.setitem(KINDS, "text", KINDS["text"]._replace(since=records.VERSION + 1))


def test_it_is_rejected_once_the_daemon_has_answered(tmp_path, newer):
    with rankcast.init(tmp_path, sinks=["files"]) as run:
        run.flush()
        with pytest.warns(UserWarning, match="too old.*upgrade rankcast where the daemon runs") as caught:
            for step in range(3):
                assert not run.scalar("peak", 1.0, step, reduce="max")
                assert not run.text("note", "hello", step)
                assert run.scalar("loss", 1.0, step)
    assert [str(warning.message).split()[1] for warning in caught] == ["'peak'", "'note'"]
    history = rankcast.read(tmp_path)
    assert (history.keys(), history.counts["rejected"]) == (["loss"], 6)


def test_if_it_was_accepted_before_that_one_line_says_so(tmp_path, spool, newer, capfd):
    address = f"ipc://{spool.parent}/late"
    run = rankcast.init("run", address=address, sinks=["files"])
    assert run.scalar("peak", 1.0, 0, reduce="max")
    assert run.scalar("loss", 1.0, 0)
    with jobs.daemon(tmp_path, address):
        assert run.close().pending == 0
    assert capfd.readouterr().err.count("the daemon is older than this client") == 1
    assert len(rankcast.read(tmp_path / "run").scalars("loss")) == 1


def test_a_daemon_that_is_still_opening_the_run_is_not_taken_for_an_old_one(tmp_path, spool, capfd):
    address = f"ipc://{spool.parent}/late"
    run = rankcast.init("run", address=address, sinks=["files"])
    assert run.scalar("lr", 1.0, 0, reduce="last")
    with jobs.daemon(tmp_path, address):
        assert run.close().pending == 0
    assert "older" not in capfd.readouterr().err
