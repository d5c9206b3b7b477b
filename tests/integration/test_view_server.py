"""The server of `rankcast view`: whom it answers, what it gives away, and what it says of the runs."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest

import rankcast
from rankcast_daemon.cli import main
from rankcast_daemon.view import runs as runs_module
from rankcast_daemon.view.files import open_below
from tests.support.alerts import alert
from tests.support.folders import append, event, launch, scalar
from tests.support.gallery import picture
from tests.support.viewer import Server, make_run, serving

PICTURE = "files/media/input/step-000000000.png"
SECRET = "what nobody may see"


@pytest.fixture
def root(tmp_path):
    run = tmp_path / "runs/a"
    make_run(run, [scalar("loss", 0, 1.0), picture(run, "input", 0)], {"lr": 0.1})
    return run.parent


@pytest.fixture
def server(root):
    with serving(root) as started:
        yield started


def listed(server, **params):
    return {run["id"]: run for run in server.get("api/runs", **params).json()["runs"]}


def tree(root):
    return {path: path.lstat().st_mtime_ns for path in [root, *root.rglob("*")]}


def test_the_command_prints_one_line_listens_on_loopback_and_writes_nothing(root):
    before = tree(root)
    command = [sys.executable, "-m", "rankcast_daemon", "view", root, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[0-9a-f]{48}\n", line)
            server = Server(line.strip())
            for path in ("", "api/runs", "api/details", "api/summaries", PICTURE):
                assert server.get(path, run="a").status == 200
            assert server.get("api/details").status == 400
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate(), process.returncode) == (("", ""), 0)
    assert tree(root) == before


def test_the_command_says_what_is_wrong_with_its_arguments(root, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, said in (
            ([root / "nowhere"], "there is no folder"),
            ([root, "--port", 70000], "from 0 to 65535"),
            ([root, "--port", taken.getsockname()[1]], "is in use"),
        ):
            assert main(["view", *map(str, arguments)]) == 1
            assert said in capsys.readouterr().err


def test_every_request_needs_the_token_or_its_cookie(server, root):
    paths = ["", "gallery/rankcast.js", "gallery/rankcast.css", "api/runs", "api/details", PICTURE, "no/such/page"]
    for path in paths:
        for token in ("", "&token=", "&token=wrong", f"&token={server.token[:-1]}", "&token=%C3%A9%FF"):
            refused = server.send(f"/{path}?run=a{token}", cookie=f"rankcast-{server.port}=wrong")
            assert (refused.status, refused.headers["set-cookie"]) == (403, None)
            assert server.token.encode() not in refused.body
    cookie, *attributes = server.get("").headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    assert [server.send(f"/{path}?run=a", cookie=cookie).status for path in paths] == [200] * 6 + [404]
    with serving(root) as other:
        assert other.token != server.token and other.send("/", cookie=cookie).status == 403


def test_only_this_machines_names_are_answered(server):
    def status(host):
        return server.send(f"/api/runs?token={server.token}", host=host).status

    assert {status(host) for host in ("localhost", "LocalHost:8080", f"127.0.0.1:{server.port}", "[::1]:1")} == {200}
    others = ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "evil.example@localhost", "192.0.2.1"]
    assert {status(host) for host in [*others, "", "localhost:1:2"]} == {403}


def test_a_server_on_every_address_answers_to_numbers_and_its_own_name_and_wants_its_token(root):
    with serving(root, posing_as="0.0.0.0") as server:
        assert server.url.startswith("http://localhost:") and server.send("/").status == 403
        hosts = ["localhost:1", "192.0.2.1:6060", socket.gethostname(), "evil.example"]
        assert [server.send(f"/?token={server.token}", host=host).status for host in hosts] == [200, 200, 200, 403]


def test_it_only_reads(server):
    for method in ("POST", "PUT", "DELETE", "PATCH", "OPTIONS"):
        assert server.send(f"/{PICTURE}?run=a&token={server.token}", method).status == 405


def test_nothing_outside_the_root_or_private_is_served(server, root, tmp_path):
    run, outside = root / "a", make_run(tmp_path / "outside", [event("text", "note", text=SECRET)], {"x": SECRET})
    (run / ".rankcast").mkdir()
    for file in (outside / "secret.png", run / ".rankcast/key", root / "loose.txt"):
        file.write_text(SECRET)
    for name, target in {
        "out.png": outside / "secret.png",
        "out": outside,
        "key.png": run / ".rankcast/key",
        "private": run / ".rankcast",
        "loop": run / "loop",
        "same.png": run / PICTURE.removeprefix("files/"),
    }.items():
        (run / name).symlink_to(target)
    os.mkfifo(run / "pipe.png")
    paths = ["out.png", "out/secret.png", "key.png", "private/key", ".rankcast/key", "media/../.rankcast/key", "loop"]
    paths += ["../../outside/secret.png", "%2e%2e/%2e%2e/outside/secret.png", "..%2floose.txt", f"{outside}/secret.png"]
    for path in [*paths, "pipe.png", "media", "", "a%00b", "x" * 5000]:
        reply = server.get(f"files/{path}", run="a")
        assert reply.status in (400, 404) and SECRET.encode() not in reply.body, path
    assert server.get("files/same.png", run="a").body == server.get(PICTURE, run="a").body

    (root / "linked").symlink_to(outside)
    make_run(root / "a/.rankcast/hidden", config={"x": SECRET})
    for name in ("run.json", "events.jsonl", "rank-values.f32"):
        (make_run(root / name) / name).unlink(missing_ok=True)
        (root / name / name).symlink_to(outside / "run.json")
    listing = server.get("api/runs")
    assert listing.json()["ids"] == ["a"] and SECRET.encode() not in listing.body
    reasons = dict(listing.json()["skipped"])
    assert all("leads out" in reasons[name] for name in ("linked", "run.json", "events.jsonl", "rank-values.f32"))
    for name in ("linked", "../outside", str(outside), "a/.rankcast/hidden", "events.jsonl", "."):
        assert server.get("api/details", run=name).status == server.get("files/run.json", run=name).status == 404
    assert server.get("api/curves/heat", run="a", key="loss").status == 200
    (run / "rank-values.f32").symlink_to(outside / "run.json")  # now that the run is open
    assert server.get("api/curves/heat", run="a", key="loss").status == 404


def test_a_link_that_appears_after_the_check_is_not_followed(root, tmp_path):
    checked = root / "a" / PICTURE.removeprefix("files/")
    os.close(open_below(root, checked))
    shutil.move(root / "a/media", tmp_path / "moved")
    (root / "a/media").symlink_to(tmp_path / "moved")
    with pytest.raises(OSError):
        open_below(root, checked)


def test_a_file_is_shown_only_if_it_cannot_run(server, root):
    for name in ("page.html", "drawing.svg", "code.js", "data.xml", "plain"):
        (root / "a" / name).write_text("<script>alert(1)</script>")
        headers = server.get(f"files/{name}", run="a").headers
        assert headers["content-type"] == "application/octet-stream"
        assert headers["content-disposition"].startswith("attachment")
    whole = server.get(PICTURE, run="a")
    assert whole.headers["content-type"] == "image/png"
    for headers in (whole.headers, server.get("api/runs").headers, server.get("api/details", run="<b>").headers):
        assert headers["content-security-policy"].startswith("sandbox;")
        assert headers["x-content-type-options"] == "nosniff"
    target = f"/{PICTURE}?run=a&token={server.token}"
    assert server.send(target, range="bytes=1-3")[::2] == (206, b"PNG")
    assert server.send(target, if_none_match=whole.headers["etag"])[::2] == (304, b"")


def test_the_list_opens_no_run_and_sends_only_what_has_changed(server, root, monkeypatch):
    monkeypatch.setattr(runs_module, "Contents", None)
    about = {"name": "second", "group": "g", "tags": ["t"], "notes": "n"}
    lines = [alert(1, "later", time=2.0), alert(2, "first", time=1.0), alert(3, "fine", level="info")]
    make_run(root / "deep/er/b", lines, {"seed": 2**63 + 1, "optim": {"lr": 1e-3}}, about, started=2e9)
    first = server.get("api/runs").json()
    assert first["ids"] == ["deep/er/b", "a"]
    run = listed(server)["deep/er/b"]
    assert (run["name"], run["group"], run["tags"], run["facts"]["notes"]) == tuple(about.values())
    assert run["config"] == {"seed": "9223372036854775809", "optim.lr": "0.001"}
    assert (run["facts"]["alerts"], run["facts"]["trouble"]["message"]) == (2, "first")
    assert listed(server, since=first["clock"]) == {}

    old = listed(server)["a"]
    append(root / "a", [scalar("loss", 1, 0.5)])
    [grown] = listed(server, since=first["clock"]).values()
    assert grown["token"] != old["token"] and grown["birth"] == old["birth"]
    shutil.rmtree(root / "a")
    make_run(root / "a", [scalar("loss", step, 2.0) for step in range(9)], started=3e9)
    assert listed(server)["a"]["birth"] != old["birth"]
    shutil.rmtree(root / "deep")
    assert server.get("api/runs").json()["ids"] == ["a"]


def test_damaged_and_foreign_folders_are_named_and_spoil_nothing(server, root):
    for name, text in {
        "foreign": '{"a": 1}',
        "torn": '{"vers',
        "newer": '{"version": 99}',
        "deep": "[" * 10**5,
    }.items():
        (root / name).mkdir()
        (root / name / "run.json").write_text(text)
    (make_run(root / "rescued", [scalar("loss", 0, 3.0)], {"lr": 2}, {"name": "kept"}) / "run.json").write_text("")
    odd = [7, {"alerts": [1, {"time": "x"}], "processes": "x", "started": "x", "last_steps": 5, "number": []}]
    append(root / "odd", [launch(1)], launches=odd, updated="x", about=[])
    make_run(root / os.fsdecode(b"caf\xe9"), config={"nan": "\ud800"})
    assert set(dict(server.get("api/runs").json()["skipped"])) == {"foreign", "torn", "newer", "deep"}
    runs = listed(server)
    assert set(runs) == {"a", "rescued", "odd", "caf\\xe9"}
    assert all(server.get("api/details", run=run).status == 200 for run in runs)
    rescued = runs["rescued"]
    assert (rescued["name"], rescued["config"], rescued["facts"]["problem"]) == (
        "kept",
        {"lr": "2"},
        "run.json is damaged",
    )
    found = server.get("api/summaries", run=["gone", "rescued"]).json()
    assert [it["summary"] for it in found] == [{}, {"loss": 3.0}]


def test_a_real_run_is_followed_and_a_copy_of_it_that_nobody_writes_is_lost(tmp_path):
    def outcome(run):
        return listed(server)[run]["facts"]["health"]["launches"][0]["outcome"]

    with serving(tmp_path) as server:
        with rankcast.init(tmp_path / "live", sinks=["files"], name="mine", config={"lr": 0.5}, system=False) as run:
            run.define_metric("loss", summary="min")
            for step, value in enumerate([3, 1, 2]):
                run.scalar("loss", value, step)
            run.update_summary({"tokens": 2**60 + 1, "test": {"top1": 0.5}})
            run.flush()
            assert (outcome("live"), listed(server)["live"]["name"]) == ("running", "mine")
            manifest = json.loads((tmp_path / "live/run.json").read_text())
        assert outcome("live") == "finished"
        [found] = server.get("api/summaries", run="live").json()
        assert found["summary"] == {"loss": 1, "tokens": str(2**60 + 1), "test.top1": 0.5}

        manifest["launches"][0]["processes"][0]["fingerprint"] = "of another machine"
        append(tmp_path / "copy", [], **manifest | {"updated": manifest["updated"] - 3600})
        assert outcome("copy") == "lost" and not listed(server)["copy"]["live"]
