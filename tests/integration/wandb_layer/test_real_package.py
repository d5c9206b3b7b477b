"""`python -m rankcast.wandb`, with the real package beside it and without."""

import json
import os
import site
from pathlib import Path

import rankcast
from tests.support import wandb_log

ALONE = """
import importlib.metadata, importlib.util, multiprocessing, os, sys
import wandb, wandb.errors, wandb.util
from wandb.sdk.lib.runid import generate_id
from wandb.sdk.lib.printer import new_printer
from wandb.sdk.wandb_run import Run

def annotated(run: wandb.wandb_sdk.wandb_run.Run | wandb.apis.public.Run, value: wandb.data_types.WBValue): ...

def child():
    sys.exit(wandb.__name__ != "rankcast.wandb")

if __name__ == "__main__":
    assert sys.argv[1:] == ["--help", "-m"] and sys.path[0] == os.path.dirname(__file__)
    assert importlib.util.find_spec("wandb") and importlib.metadata.version("wandb") == wandb.__version__
    wandb.ensure_configured()
    assert wandb.api.api_key is None and wandb.login(key="none") is True
    new_printer().display(wandb.env.MODE + " " + wandb.env.IGNORE)
    try:
        wandb.Api()
    except wandb.errors.UsageError as error:
        print(error)
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert isinstance(wandb.init(project="p", id="alone"), Run)
    wandb.log({"loss": 1, "word": "open"}, step=5)
    raise KeyError("broken")
"""
LAUNCH = """
import sys, wandb
run = wandb.init(project="p", name="x", id="my-run_1", group="g", tags=["t"], config={"lr": 1}, **eval(sys.argv[1]))
for _ in range(3):
    wandb.log({"loss": run.step + int(sys.argv[2])})
wandb.summary["best"] = 7
"""


def test_it_needs_no_wandb_package(unedited, tmp_path):
    others = tmp_path / "site"
    others.mkdir()
    for path in (it for folder in site.getsitepackages() if os.path.isdir(folder) for it in Path(folder).iterdir()):
        if not path.name.startswith("wandb") and not (others / path.name).exists():
            (others / path.name).symlink_to(path)
    (tmp_path / "wandb").mkdir()  # as old runs leave it
    ours = [str(Path(rankcast.__file__).parents[2] / name) for name in ("client", "src", "daemon")]
    env = {"PYTHONPATH": os.pathsep.join([*ours, str(others)])}
    done = unedited(ALONE, "--help", "-m", env=env, before=("-S", "-m", "rankcast.wandb"), check=False)
    assert done.returncode == 1 and "KeyError: 'broken'" in done.stderr, done.stderr
    assert "pip install wandb" in done.stdout
    assert "did not log in" in done.stderr and "WANDB_MODE WANDB_IGNORE_GLOBS" in done.stderr
    history = rankcast.read(tmp_path / "runs/p/alone")
    assert (history.outcome, history.summary) == ("failed", {"loss": 1, "word": "open"})
    assert not (history.dir / "wandb").exists() and (history.dir / "tensorboard").exists()


def test_offline_it_reaches_wandb_with_its_project_name_and_id(unedited, tmp_path):
    for first in (0, 10):
        unedited(LAUNCH, {"mode": "offline", "resume": "allow"}, first)
    first, second = wandb_log.logs(tmp_path / "runs/p/my-run_1")
    assert (first.run.project, first.run.display_name, first.run.run_id) == ("p", "x", "my-run_1")
    assert (first.run.run_group, list(first.run.tags), first.config) == ("g", ["t"], {"lr": 1})
    assert (first.series("loss"), second.series("loss")) == ([(0, 0), (1, 1), (2, 2)], [(3, 13), (4, 14), (5, 15)])


def test_online_an_id_goes_on_with_its_wandb_run_until_a_rewind(unedited, wandb_server):
    env = {"RANKCAST_SINKS": "wandb"}
    unedited(LAUNCH, {}, 0, env=env)
    unedited(LAUNCH, {"resume": "must"}, 10, env=env)
    run = wandb_server.runs["my-run_1"]
    whole = [(0, 0), (1, 1), (2, 2), (3, 13), (4, 14), (5, 15)]
    assert (len(wandb_server.runs), run.series("loss")) == (1, whole)
    assert (run.fields["displayName"], run.summary["best"], run.finished) == ("x", 7, True)
    unedited(LAUNCH, {"resume_from": "my-run_1?_step=3"}, 20, env=env)
    assert [it.series("loss") for it in wandb_server.runs.values()] == [whole, [(4, 24), (5, 25), (6, 26)]]


def test_api_and_login_are_the_real_ones(unedited, wandb_server):
    source = """
        import json, os, sys, wandb
        key = os.environ.pop("WANDB_API_KEY")
        assert wandb.login() and wandb.login(key=key)
        assert wandb.apis.public.Run.__module__.endswith(".runs")
        api = wandb.Api()
        try:
            api.run("me/p/none")
        except wandb.errors.CommError:
            import wandb as again
            print(json.dumps([type(api).__name__, again.__name__]))
    """
    done = unedited(source)
    assert json.loads(done.stdout) == ["Api", "rankcast.wandb"] and done.stderr.count("did not log in") == 1
    assert wandb_server.environment["WANDB_API_KEY"] in Path(os.environ["NETRC"]).read_text()
