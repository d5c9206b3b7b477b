"""Our reading of a job's W&B settings, against the installed SDK's own."""

import pytest
import wandb

from rankcast_core.schema import sink_specs, wandb_settings
from rankcast_daemon.base.settings import Settings

LOCAL, HIDDEN, USERS = "wandb/settings", ".wandb/settings", "config/settings"


@pytest.fixture
def arrange(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_CONFIG_DIR", "config")

    def arrange(given):
        for name, text in given.items():
            if name.startswith("WANDB_"):
                monkeypatch.setenv(name, text)
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(f"[default]\n{text}\n")

    return arrange


@pytest.mark.parametrize(
    "given",
    [
        {},
        {LOCAL: "mode = offline\nproject = p\nentity = e"},
        {USERS: "mode: disabled\nproject = users", LOCAL: "project = local"},
        {USERS: "mode = offline", LOCAL: "MODE = online"},
        {HIDDEN: "mode = disabled", LOCAL: "mode = online\nproject = unread"},
        {".wandb/other": "", LOCAL: "mode = offline"},
        {LOCAL: "mode = offline\nproject = p", "WANDB_MODE": "online", "WANDB_PROJECT": "q"},
        {"WANDB_MODE": "dryrun", "WANDB_DIR": "far", "far/wandb/settings": "project = unread"},
        {"WANDB_NAME": "σ", "WANDB_TAGS": "a,b c", "WANDB_RUN_GROUP": "g", "WANDB_JOB_TYPE": "j", "WANDB_NOTES": "n"},
        {"WANDB_GROUP": "unread", "WANDB_RUN_NAME": "n", LOCAL: "run_group = g"},
    ],
)
def test_it_decides_as_the_sdk_does(arrange, given):
    arrange(given)
    try:
        theirs = wandb.sdk.wandb_setup.singleton().settings
    finally:
        wandb.teardown()
    ours = wandb_settings.read()
    assert ours.pop("mode", "online") == theirs.mode.replace("dryrun", "offline")
    assert ours.pop("server") == theirs.base_url
    expected = {option: getattr(theirs, name) for option, name in wandb_settings.SDK_NAMES.items()}
    assert ours == {option: list(it) if option == "tags" else it for option, it in expected.items() if it}


@pytest.mark.parametrize(
    "given",
    [
        {"WANDB_DIR": "far", "far/wandb/settings": "mode = offline"},
        {"WANDB_MODE": "Offline"},
        {LOCAL: "mode = offline\nno setting\nproject = 100%"},
    ],
)
def test_what_the_sdk_would_miss_or_refuse_is_still_offline(arrange, given):
    arrange(given)
    assert wandb_settings.read()["mode"] == "offline"


def test_no_credential_is_among_them(arrange, monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", "http://me:secret@127.0.0.1:9/")
    arrange({LOCAL: "api_key = secret", "WANDB_API_KEY": "secret"})
    assert wandb_settings.read() == {"server": "http://127.0.0.1:9"}


def test_a_daemon_keeps_only_those_that_are_allowed_and_sound():
    settings = Settings(allowed_options={"wandb": frozenset({"project", "tags"})})
    job = {"project": "a/b", "tags": ["t"], "name": "n", "mode": 7, "id": "x", "base_url": "x", "api_key": "x"}
    sinks, notice = settings.sinks_for_job({"wandb": {}}, job)
    assert sinks[sink_specs.JOB] == {"tags": ["t"], "mode": "offline"}
    assert "project (give a name" in notice and "name (ask the daemon's operator" in notice
    assert settings.sinks_for_job({}, job)[1] == ""
