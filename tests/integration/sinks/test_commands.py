"""`rankcast export` and `rankcast clean`, run as a user runs them."""

import shutil
import subprocess
import sys

import pytest

from tests.support import wandb_log
from tests.support.tensorboard import Reader


def rankcast(*args, answer=""):
    command = [sys.executable, "-m", "rankcast_daemon", *map(str, args)]
    return subprocess.run(command, input=answer, capture_output=True, text=True)


def test_export_goes_on_from_where_it_stopped_in_a_copied_folder(folder, tmp_path):
    folder.scalars("a", [0])
    assert rankcast("export", folder.path, "--to", "tensorboard").returncode == 0
    assert rankcast("export", folder.path, "--to", "console").stdout == "step 0  a=0\n"
    folder.scalars("a", [1])
    folder.scalars("b", [1])
    copy = shutil.copytree(folder.path, tmp_path / "copy")
    for _ in range(2):
        assert rankcast("export", copy, "--to", "tensorboard").returncode == 0
    assert Reader(copy).scalars("a") == [(0, 0), (1, 1)]
    assert rankcast("export", copy, "--to", "console", "--option", 'keys=["b"]').stdout == "step 1  b=1\n"


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["export", "RUN", "--to", "tensorbored"], "did you mean 'tensorboard'"),
        (["export", "RUN", "--to", "wandb", "--option", "project"], "NAME=VALUE"),
        (["export", "RUN", "--to", "broken"], "cannot be loaded"),
        (["export", "ELSEWHERE", "--to", "console"], "has no events.jsonl"),
        (["clean", "ELSEWHERE", "--sink", "tensorboard"], "not a run folder"),
        (["clean", "RUN", "--sink", "files"], "the record"),
        (["clean", "RUN", "--sink", "../media", "--yes"], "no sink named"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(folder, tmp_path, plug_in, args, said):
    done = rankcast(*({"RUN": folder.path, "ELSEWHERE": tmp_path}.get(arg, arg) for arg in args))
    assert done.returncode != 0 and said in done.stderr and "Traceback" not in done.stderr


def test_clean_asks_and_removes_only_our_files(folder):
    folder.add("config", config={"lr": 1})
    folder.scalars("a", [0])
    rankcast("export", folder.path, "--to", "tensorboard")
    output = folder.path / "tensorboard"
    foreign = output / "events.out.tfevents.1700000000.host.1.0"
    foreign.touch()
    clean = ("clean", folder.path, "--sink", "tensorboard")
    assert "--yes" in rankcast(*clean).stderr
    assert rankcast(*clean, answer="n\n").returncode == 1
    assert len(list(output.iterdir())) == 3
    assert rankcast(*clean, answer="y\n").returncode == 0
    assert list(output.iterdir()) == [foreign]
    rankcast("export", folder.path, "--to", "tensorboard")
    assert Reader(folder.path).scalars("a") == [(0, 0)]


def test_clean_follows_no_link(folder, tmp_path):
    rankcast("export", folder.path, "--to", "tensorboard")
    (folder.path / "tensorboard").rename(tmp_path / "moved")
    (folder.path / "tensorboard").symlink_to(tmp_path / "moved")
    assert "is a link" in rankcast("clean", folder.path, "--sink", "tensorboard", "--yes").stderr
    assert len(list((tmp_path / "moved").iterdir())) == 1


def test_neither_command_touches_a_sink_that_is_being_written(folder, drive):
    drive("tensorboard").catch_up()
    assert "being written" in rankcast("clean", folder.path, "--sink", "tensorboard", "--yes").stderr
    assert "being written" in rankcast("export", folder.path, "--to", "tensorboard").stderr


def test_wandb_is_exported_and_cleaned_beside_a_run_of_the_users_own(folder):
    folder.every_kind()
    done = rankcast("export", folder.path, "--to", "wandb", "--option", "mode=offline", "--option", "name=123")
    assert (done.returncode, done.stderr) == (0, "")
    assert wandb_log.log(folder.path).run.display_name == "123"
    foreign = folder.path / "wandb" / "offline-run-20240101_000000-abcd1234"
    foreign.mkdir()
    assert rankcast("clean", folder.path, "--sink", "wandb", "--yes").returncode == 0
    assert list(foreign.parent.iterdir()) == [foreign]
