import json
import re
import socket

import pytest

from rankcast_daemon import cli
from rankcast_daemon.app import config_file
from tests.support import jobs
from tests.support.cluster import REPOSITORY, keygen

WHOLE = """
root = "runs"
listen = ["ipc:///tmp/a.socket", "tcp://127.0.0.1:7227"]
keys = "keys"
http = 7228
workers = 3
inbox_bytes = "1.5 GiB"
idle_seconds = "2m"
allowed_sinks = ["wandb", "console"]

[allowed_options]
wandb = ["project", "entity"]
[fixed_options.wandb]
entity = "équipe"
[sinks.tensorboard]
file_bytes = 1000
"""


def load(folder, content):
    (folder / "c.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return config_file.load(folder / "c.toml")


def test_check_prints_what_is_in_force_and_starts_nothing(tmp_path, capsys):
    load(tmp_path, WHOLE)
    keygen(tmp_path / "keys")
    capsys.readouterr()
    assert cli.main(["daemon", "--config", str(tmp_path / "c.toml"), "--http", "[::1]:9", "--check"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "root": str(tmp_path / "runs"),
        "listen": ["ipc:///tmp/a.socket", "tcp://127.0.0.1:7227"],
        "keys": str(tmp_path / "keys"),
        "http": "http://[::1]:9",
        "log_level": "info",
        "workers": 3,
        "inbox_bytes": 3 << 29,
        "max_runs": 256,
        "idle_seconds": 120,
        "allowed_sinks": ["console", "wandb"],
        "allowed_options": {"wandb": ["entity", "project"]},
        "fixed_options": {"wandb": {"entity": "équipe"}},
        "sinks": {"tensorboard": {"file_bytes": 1000}},
    }
    assert not (tmp_path / "runs").exists()


def test_the_operators_options_win(tmp_path):
    settings = load(tmp_path, WHOLE).settings
    assert settings.sinks_for({}) == {"files": {}, "tensorboard": {"file_bytes": 1000}}
    asked = {"wandb": {"project": "p", "entity": "mine"}, "tensorboard": {"file_bytes": 5}}
    assert settings.sinks_for(asked) == {
        "files": {},
        "wandb": {"project": "p", "entity": "équipe"},
        "tensorboard": {"file_bytes": 1000},
    }


def test_http_is_on_loopback_unless_a_host_is_given():
    assert config_file.parse_http(80) == config_file.parse_http(":80") == ("127.0.0.1", 80)
    assert config_file.parse_http("0.0.0.0:80") == ("0.0.0.0", 80)


@pytest.mark.parametrize(
    "saved", [WHOLE.encode("utf-8-sig"), WHOLE.encode("utf-16"), WHOLE.replace("\n", "\r\n"), WHOLE.replace("\n", "\r")]
)
def test_a_file_from_another_editor_means_the_same(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, WHOLE)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("max-runs = 3", "did you mean 'max_runs'"),
        ("workers = 0", "workers: 0 will not do; give a whole number above 0"),
        ("workers = true", "workers: True will not do"),
        ('inbox_bytes = "2G"', 'such as "2GiB"'),
        ("inbox_bytes = 2", "1MiB at least"),
        ("idle_seconds = nan", "idle_seconds: nan"),
        ('listen = "localhost:80"', "listen: 'localhost:80' is not a daemon's address"),
        ("http = 70000", "http: 70000 will not do"),
        ('allowed_sinks = ["tensorbord"]', "did you mean 'tensorboard'"),
        ('[sinks.wandb]\nprojekt = "p"', "did you mean 'project'"),
        ("[sinks.console]\nworkers = 2", "move it to the top of the file"),
        ("[allowed_options]\nmax_runs = 2", "move it to the top of the file"),
        ('[allowed_options]\nwandb = ["host"]', "no option 'host'"),
        ("[daemon]\nworkers = 2", "there is no [daemon] table"),
        ('[wandb]\nproject = "p"', "[sinks.wandb]"),
        ("insecure = true", "--insecure-no-authentication"),
        ("\nroot = runs", "line 2"),
        ("workers =\u00a02", "no-break space"),
        ("root = \u201cruns\u201d", "left double quotation mark"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (b"\n# caf\xe9", "line 2 is not UTF-8"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_mistake_is_named_with_its_cure(tmp_path, content, said):
    with pytest.raises(ValueError, match=rf"c\.toml: .*{re.escape(said)}"):
        load(tmp_path, content)


def test_a_credential_in_the_config_is_not_repeated(tmp_path):
    with pytest.raises(ValueError, match="no option 'api_key'") as refused:
        load(tmp_path, '[sinks.wandb]\napi_key = "hunter2"')
    described = config_file.Config(
        settings=config_file.Settings(sinks={"other": {"api_key": "hunter2", "url": "u"}})
    ).describe()
    assert "hunter2" not in str(refused.value)
    assert described["sinks"] == {"other": {"api_key": "(hidden)", "url": "u"}}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--listen ipc://a", "--root"),
        ("--root runs", "--listen"),
        ("--root runs --listen tcp://127.0.0.1:0", "TCP needs keys"),
        ("--root runs --listen tcp://127.0.0.1:0 --keys nowhere", "`rankcast keygen` makes it"),
        ("--config nowhere.toml", "nowhere.toml cannot be read"),
    ],
)
def test_the_daemon_does_not_start_without_what_it_needs(tmp_path, monkeypatch, capsys, flags, said):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["daemon", *flags.split()]) == 1
    assert said in capsys.readouterr().err


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        done = jobs.cli("daemon", "--root", tmp_path, "--listen", address, "--insecure-no-authentication", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"cannot listen on {address} (Address already in use" in done.stderr


def test_the_manuals_config_loads(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs/deployment.md").read_text(), re.DOTALL)
    assert load(tmp_path, example).settings.fixed_options
