"""Tables, confusion matrices and boxes, from two real ranks to `read` and every sink."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rankcast
from rankcast._adapters import table_arguments
from rankcast_daemon.export.feeder import export
from tests.support import jobs, wandb_log
from tests.support.exporters import picture
from tests.support.folders import append, event, launch, resumed
from tests.support.tensorboard import Reader
from tests.support.trainer import kill

TYPED = "a*b*|<b>"


def artifact_tables(log):
    """By key, what W&B's page reads: the table in its artifact, and the files beside it."""
    found = {}
    for artifact in (record.artifact for record in log.records if record.HasField("artifact")):
        files = {entry.path: Path(entry.local_path) for entry in artifact.manifest.contents}
        (name,) = (name for name in files if name.endswith(".table.json"))
        found[name.removesuffix(".table.json")] = json.loads(files[name].read_bytes()), files
    return found


def test_two_ranks_reach_read_and_every_sink(train, run_dir):
    sinks = {"tensorboard": {}, "wandb": {"mode": "offline"}}
    ranks = [train(rank=rank, world_size=2, sinks=sinks, strict=True, system=False) for rank in (0, 1)]
    for rank in 1, 0:
        cells = f"'text': [{TYPED!r}], 'x': [{(0.5, 'np.nan')[rank]}], 'view': noise({rank}, 4)"
        mixed = ("[1]", "['one']")[rank], ("[noise(5, 4)]", "['none']")[rank]
        assert ranks[rank](f"run.table('t', {{{cells}, 'mixed': {mixed[0]}, 'some': {mixed[1]}}}, 3, ranks='all')")
        assert ranks[rank](f"run.confusion('c', [0, 1, {rank}], [0, 1, 1], 3, class_names=['no', 'yes'])")
        boxes = "[{'boxes': [[1, 2, 9, 12]], 'labels': [1], 'scores': [0.5]}]"
        options = f"boxes={boxes}, target_boxes=[[[0, 0, 4, 4]]], class_names=['cat', 'dog'], padding=0, ranks='all'"
        assert ranks[rank](f"run.images('b', noise({rank}, 16), 3, {options})")
    assert (
        ranks[0]("[run.table(key, [{'a': 1}], 4) for key in ('k' * 150, '世界/a b:c*', '../x', '_step')]") == [True] * 4
    )
    assert ranks[0]("run.table('empty', [], 4) and run.overview('sheet', 3)")
    for rank in ranks:
        rank.send("close(200)")
    assert [rank.result()["pending"] for rank in ranks] == [0, 0]

    history = rankcast.read(run_dir)
    assert history.counts["failed"] == history.counts["late"] == 0, ranks[0].stderr
    (table,) = history.tables("t")
    assert (table.step, table.ranks, table.row_ranks) == (3, 2, [0, 1])
    assert table.columns == ["text", "x", "view", "mixed", "some"]
    assert table.rows[0][:2] == [TYPED, 0.5] and math.isnan(table.rows[1][1])
    noise = [np.random.default_rng(seed).integers(0, 256, (3, 4, 4), np.uint8).transpose(1, 2, 0) for seed in (0, 1)]
    assert np.array_equal([Image.open(row[2]) for row in table.rows], noise)
    (matrix,), (boxed,) = history.media("c"), history.media("b")
    assert (matrix.counts.tolist(), matrix.ranks, matrix.tile_ranks) == ([[2, 0], [1, 3]], 2, None)
    assert (boxed.tile_ranks, boxed.counts) == ([0, 1], None)
    lines = list(map(json.loads, (run_dir / "events.jsonl").read_text().splitlines()))
    assert [sorted(line["keys"]) for line in lines if line.get("key") == "sheet"] == [["b", "c"]]

    board = Reader(run_dir)
    assert board.texts("t")[-1] == (3, history.texts("t")[0].text) and board.images("c")[-1][0] == 3

    log = wandb_log.log(run_dir)
    assert log.media("c")[-1] == (3, matrix.path.read_bytes())
    tables = artifact_tables(log)
    assert len(tables) == 6
    native, files = tables["t"]
    assert native["columns"] == ["text", "x", "view", "mixed", "some", "some (other)", "rank"]
    assert [[row[at] for at in (0, 3, 5, 6)] for row in native["data"]] == [
        [TYPED, "1", None, 0],
        [TYPED, "one", "none", 1],
    ]
    assert [row[1] for row in native["data"]] == [0.5, None]  # W&B's own way with a NaN
    assert np.array_equal([Image.open(files[row[2]["path"]]) for row in native["data"]], noise)
    assert all(path.is_relative_to(run_dir) for path in files.values())
    image = log.series("b")[-1][1]
    layers = {name: json.loads((log.folder / "files" / it["path"]).read_bytes()) for name, it in image["boxes"].items()}
    said = layers["predictions"]["box_data"]
    assert [list(box["position"].values()) for box in said] == [[1, 2, 9, 12], [17, 2, 25, 12]]
    assert (said[0]["box_caption"], said[0]["scores"], said[0]["domain"]) == ("dog (0.50)", {"score": 0.5}, "pixel")
    assert layers["predictions"]["class_labels"][str(said[0]["class_id"])] == "dog"
    assert len(layers["ground_truth"]["box_data"]) == 2
    plain = np.asarray(Image.open(log.folder / "files" / image["path"]))
    assert np.array_equal(
        plain[:, :16], np.random.default_rng(0).integers(0, 256, (3, 16, 16), np.uint8).transpose(1, 2, 0)
    )


def test_a_part_that_comes_after_the_point_is_written_is_added_to_it(run_dir):
    """These parts are too large for the daemon to keep, so it has to go by its own files."""
    target = np.arange(200_000) % 3
    with rankcast.init(run_dir, sinks=["tensorboard"], strict=True, system=False) as run:
        for _ in range(2):
            run.confusion("c", target, target, 0)
            run.table("t", {"text": ["x" * 2**20]}, 0)
            run.flush(200)
        assert Reader(run_dir).images("c")[-1][1] == rankcast.read(run_dir).media("c")[0].path.read_bytes()
        run.confusion("c", [0], [2], 0)
        run.confusion("c", [1], [1], 1)
    history = rankcast.read(run_dir)
    first, second = history.media("c")
    assert (first.counts.tolist(), first.ranks) == ([[133_334, 0, 0], [0, 133_334, 0], [1, 0, 133_332]], 1)
    assert second.counts.tolist() == [[0, 0], [0, 1]]
    (table,) = history.tables("t")
    assert (len(table.rows), table.ranks, history.counts["late"], history.counts["failed"]) == (2, 1, 1, 0)


def test_a_rank_that_is_steps_behind_still_gives_whole_sums(train, run_dir):
    ranks = [train(rank=rank, world_size=2, system=False, straggler_timeout=0.1) for rank in (0, 1)]
    for rank, trainer in enumerate(ranks):
        trainer(f"[run.confusion('c', [{rank}], [step], step, num_classes=2) for step in (0, 1)]")
        trainer(f"[run.table('t', {{'r{rank}': [step]}}, step, ranks='all') for step in (0, 1)]")
        trainer("run.flush(200)")
    history = rankcast.read(run_dir)
    assert [(it.counts.tolist(), it.ranks) for it in history.media("c")] == [
        ([[1, 1], [0, 0]], 2),
        ([[0, 0], [1, 1]], 2),
    ]
    assert [(it.columns, it.rows, it.row_ranks) for it in history.tables("t")] == [
        (["r0", "r1"], [[step, None], [None, step]], [0, 1]) for step in (0, 1)
    ]
    assert history.counts["late"] == 2


@pytest.mark.slow
def test_a_new_daemon_adds_to_the_counts_that_the_killed_one_wrote(train, run_dir):
    trainer = train(system=False, buffer_bytes=16 << 20)
    batch = "run.confusion('c', np.ones(200_000, int), np.zeros(200_000, int), 0)"
    trainer(f"{batch} and run.flush(200)")
    assert trainer(batch)
    kill(jobs.daemon_pid(run_dir))
    assert trainer(batch) and trainer("close(200)")["pending"] == 0
    assert [item.counts.tolist() for item in rankcast.read(run_dir).media("c")] == [[[0, 600_000], [0, 0]]]


def test_composers_table_is_real_and_keeps_its_text(run_dir):
    with rankcast.init(run_dir, sinks=["tensorboard"], strict=True, system=False) as run:
        for row in ["a*b*|\nc", 0.5], ["d", None]:
            table_arguments.log_with_text(run, "t", ["q", "a"], [row], 0)
        table_arguments.log_with_text(run, "ragged", ["q", "a"], [[1]], 0)
    history, head = rankcast.read(run_dir), "| q | a |\n| --- | --- |\n"
    assert history.tables("t")[0].rows == [["a*b*|\nc", 0.5], ["d", None]]
    assert history.texts("t")[0].text == f"{head}| a*b*\\| c | 0.5 |\n\n{head}| d | None |"
    assert "a\\*b\\*" in Reader(run_dir).texts("t")[-1][1]
    assert (history.tables("ragged"), history.texts("ragged")[0].text) == ([], f"{head}| 1 |")


def written(run_dir, step, cell, **fields):
    (run_dir / (name := f"{step}-{fields.get('launch', 1)}.json")).write_text(
        json.dumps({"columns": ["a"], "rows": [[cell]], "row_ranks": [0]})
    )
    return event("table", "t", step, path=name, text="a", columns=["a"], row_count=1, **fields)


def test_a_resume_hides_tables_and_damage_costs_one_table(tmp_path, capsys):
    lines = [launch(1), *(written(tmp_path, step, TYPED) for step in range(4)), event("text", "t", 0, text="beside")]
    lines += [resumed(2, 2), written(tmp_path, 2, {"picture": "gone"}, launch=2)]
    history = rankcast.read(append(tmp_path, lines))
    tables = history.tables("t")
    assert [table.step for table in tables] == [0, 1, 2] and tables[1].rows == [[TYPED]]
    assert "beside" in [item.text for item in history.texts("t")] and history.tables("other") == []
    with pytest.raises(ValueError, match=r"2-2\.json is damaged"):
        _ = tables[2].rows

    assert export(tmp_path, "console", {}) == 0
    printed = capsys.readouterr().out
    assert f'step 1  t=1-1.json [1 row: {{"a": "{TYPED}"}}]' in printed and "t=2-2.json [damaged]" in printed


def test_online_a_table_is_uploaded_with_its_pictures(folder, drive, wandb_server):
    content = json.dumps({"columns": ["a", "p"], "rows": [[TYPED, {"picture": "cell-0"}]], "row_ranks": [0]})
    files = {"cell-0": folder.file(".png", picture())}
    folder.add("table", "t", 1, path=folder.file(".json", content.encode()), files=files, text="", columns=["a", "p"])
    folder.add("table", "torn", 1, path=folder.file(".json", content[:20].encode()), text="", columns=["a", "p"])
    drive("wandb", {"mode": "online"}).finish()
    assert wandb_server.run.series("t")[0][1]["nrows"] == 1 and wandb_server.run.series("torn_note")
    assert json.loads(wandb_server.artifacts["t.table.json"])["data"][0][0] == TYPED
    assert picture() in wandb_server.artifacts.values()
