"""What W&B is told of how a launch ended, and what happens when the SDK's private parts are gone."""

import pytest

from rankcast_daemon.sinks import choices
from tests.support import folders, jobs, wandb_log


def end(launch, outcome):
    return {"kind": "end", "launch": launch, "time": 2000.0, "outcome": outcome}


def begin(launch, resume_step=None):
    return [folders.launch(launch, resume_step), folders.scalar("loss", 0, 1.0, launch=launch)]


def statuses(*names):
    return [{"number": number, "status": status} for number, status in enumerate(names, 1)]


def codes(server):
    return [run.exit_code for run in sorted(server.runs.values(), key=lambda run: run.fields["displayName"])]


def export(run_dir, *options):
    return jobs.cli("export", run_dir, "--to", "wandb", *options)


def test_the_exit_code_follows_the_last_outcome_or_else_the_status(run_dir, wandb_server):
    lines = [*begin(1), end(1, "finished"), *begin(2), end(2, "failed"), *begin(3), end(3, "interrupted")]
    lines += [*begin(4), end(4, "lost"), end(4, "finished"), *begin(5), *begin(6), *begin(7)]
    lines += [*begin(8, resume_step=0), end(7, "lost")]
    launches = statuses("closed", "closed", "closed", "closed", "closed", "incomplete", "closed", "running")
    export(folders.append(run_dir, lines, launches=launches))
    assert codes(wandb_server) == [0, 1, 255, 0, 0, 1, 1, 1]
    assert [run.preempted for run in wandb_server.runs.values()] == [False] * 7 + [True]


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_run_that_was_finished_while_idle_is_told_the_ending_later(run_dir, wandb_server, mode):
    def exported(lines, *status):
        export(folders.append(run_dir, lines, launches=statuses(*status)), "--option", f"mode={mode}")
        runs = sorted(wandb_log.logs(run_dir), key=lambda log: log.run.display_name) or wandb_server.runs.values()
        assert all(run.series("loss") == [(0, 1.0)] for run in runs)
        return [run.exit_code for run in runs]

    assert exported([*begin(1), *begin(2), *begin(3)], "running", "running", "closed") == [1, 1, 0]
    assert exported([end(1, "finished"), end(3, "failed")], "closed", "closed", "closed") == [0, 0, 1]


def test_a_launch_that_ends_is_finished_while_another_goes_on(folder, drive, wandb_server):
    driver = drive("wandb")
    folders.append(folder.path, [], launches=statuses("running", "running"))
    folder.launch()
    folder.add("end", outcome="failed")
    driver.catch_up()
    assert codes(wandb_server) == [None, 1]


def test_an_upload_stops_when_a_late_rank_forbids_it_or_the_choice_is_damaged(folder, drive, wandb_server):
    driver = drive("wandb")
    folder.scalars("loss", [0])
    driver.catch_up()
    choices.path(folder.path, 1).write_text('{"sinks": {"wandb": {"mo')
    folder.scalars("loss", [1])
    driver.finish()
    assert wandb_server.run.series("loss") == [(0, 0)]
    assert wandb_log.log(folder.path).series("loss") == [(0, 0), (1, 1)]


@pytest.mark.parametrize(
    ("removal", "said"),
    [
        (
            "builtins.__import__ = without_private_modules",
            [],
        ),
        (
            "wandb.init = (lambda init: lambda **it: Public(init(**it)))(wandb.init)\n"
            "from rankcast_daemon.sinks.wandb import sdk; sdk._SETTINGS['x_gone'] = True",
            ["its settings (x_gone)", "how it tells of retries", "where it keeps its log"],
        ),
    ],
    ids=["the login", "the rest"],
)
def test_without_the_sdks_private_parts_it_uploads_and_says_what_it_lacks(tmp_path, wandb_server, removal, said):
    source = f"""
import builtins, sys, time, types, wandb
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon import cli

def without_private_modules(name, *args, real=builtins.__import__, **options):
    if name.startswith("wandb.sdk") and sys._getframe(1).f_globals["__name__"].startswith("rankcast"):
        raise ModuleNotFoundError(name)
    return real(name, *args, **options)

class Public:
    def __init__(self, run):
        self.run, self.settings = run, types.SimpleNamespace()

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        time.sleep(0.05)  # for the watching thread
        return getattr(self.run, name)

vars(TIMEOUTS)["wandb_watch"] = 0
{removal}
sys.exit(cli.main(["export", "run", "--to", "wandb"]))
"""
    folders.append(tmp_path / "run", begin(1))
    lines = [line for line in jobs.run_script(tmp_path, source).stderr.splitlines() if "has changed" in line]
    assert (wandb_server.run.series("loss"), wandb_server.run.exit_code) == ([(0, 1.0)], 0)
    assert len(lines) == len(said) and all(any(part in line for line in lines) for part in said)
    assert all("install 'wandb==" in line for line in lines)
