"""Which runs a folder gives, and where they go."""

import json

from rankcast import read, read_runs
from tests.integration.importing.logs import curve, event_file, fingerprint, load, row, runs_in, scalars, wandb_log
from tests.support.tensorboard import Reader


def test_a_tree_of_runs_becomes_a_tree_of_runs(tmp_path, capsys):
    old = tmp_path / "old"
    for number, name in enumerate(["lightning_logs/version_0", "model", "model/eval", ".trash"]):
        event_file(old / name, scalars([number]))
    event_file(old / "lightning_logs/version_1", [])
    wandb_log(old / "model/wandb/offline-run-1", [row(4, loss=4)])
    (old / "model/wandb/latest-run").symlink_to("offline-run-1")
    (old / "model/wandb/offline-run-1/files/events.out.tfevents.1").symlink_to(min((old / "model").glob("events*")))
    (old / "lightning_logs/version_2").mkdir()
    (old / "lightning_logs/version_2/metrics.csv").write_text("step,loss\n5,5\n")
    (old / "elsewhere").symlink_to(event_file(tmp_path / "outside", scalars([9])).parent)
    before = fingerprint(old)

    expected = {
        "lightning_logs/version_0": [(0, 0)],
        "lightning_logs/version_2": [(5, 5)],
        "model": [(1, 1)],
        "model/eval": [(2, 2)],
        "model/wandb-imported/offline-run-1": [(4, 4)],
    }
    for _ in range(2):  # the second finds the first one's output in its source
        assert load(old, runs := old / "runs") == 0
        assert {it.dir.relative_to(runs).as_posix(): curve(it.dir) for it in read_runs(runs)} == expected
    assert {path: it for path, it in fingerprint(old).items() if runs not in path.parents} == before
    assert all((runs / name / "events.rankcast-index").stat().st_size for name in expected)
    out, said = capsys.readouterr()
    assert f"rankcast view {runs}" in out
    assert f"did not follow the link {old / 'elsewhere'}" in said and "version_1 holds no values" in said


def test_one_bad_run_does_not_cost_the_others(tmp_path, capsys):
    event_file(tmp_path / "old/a", scalars([1]))
    event_file(tmp_path / "old/b", scalars([2]))
    event_file(tmp_path / "old/c", []).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert load(tmp_path / "old/b", tmp_path / "runs/a") == 0
    assert load(tmp_path / "old", tmp_path / "runs") == 1
    assert runs_in(tmp_path / "runs") == ["a", "b"]
    said = capsys.readouterr().err
    assert "1 of 2 run(s) could not be imported" in said and "git lfs pull" in said


def test_mistakes_write_nothing(tmp_path, capsys):
    path = event_file(tmp_path / "old/a", scalars([1]))
    (tmp_path / "empty").mkdir()
    (tmp_path / "events.out.tfevents.2").write_bytes(bytes(range(200)))
    before = sorted(tmp_path.rglob("*"))
    for arguments, words in [
        ((tmp_path / "old", tmp_path / "old"), "never changed"),
        ((path, path.parent), "never changed"),
        ((path, tmp_path / "run", "--encoding", "cp1252"), "only for CSV and JSON"),
        ((path, tmp_path / "run", "--step", "epoch"), "their own steps"),
        ((tmp_path / "empty", tmp_path / "run"), "found no TensorBoard event files"),
        ((tmp_path / "events.out.tfevents.2", tmp_path / "run"), "no sound record"),
    ]:
        assert load(*arguments) == 1
        assert words in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before


def test_an_event_file_is_known_by_its_content(tmp_path):
    path = event_file(tmp_path / "old", scalars([1])).rename(tmp_path / "download")
    assert load(path, tmp_path / "run") == 0
    assert curve(tmp_path / "run") == [(1, 1)]


def test_stable_baselines_counts_timesteps(tmp_path):
    (path := tmp_path / "progress.csv").write_text("time/iterations,time/total_timesteps,loss\n1,2048,\n2,4096,0.5\n")
    assert load(path, tmp_path / "run") == 0
    assert curve(tmp_path / "run") == [(4096, 0.5)]


def test_mmengine_is_told_what_tensorboard_hides(tmp_path, capsys):
    training = [{"lr": 0.1, "data_time": step / 100, "time": 0.3, "iter": step, "step": step} for step in (50, 100)]
    rows = [training[0], {"coco/bbox_mAP": 0.2, "data_time": 2, "time": 0.1, "step": 1}, training[1]]
    (path := tmp_path / "scalars.json").write_text("".join(json.dumps(it) + "\n" for it in rows))
    assert load(path, tmp_path / "run") == 0
    assert curve(tmp_path / "run", "data_time") == [(50, 0.5), (1, 2), (100, 1)]
    assert Reader(tmp_path / "run").scalars("data_time") == [(50, 0.5), (1, 2), (100, 1)]
    assert "TensorBoard hides" in capsys.readouterr().err
    assert read(tmp_path / "run").outcome is None
