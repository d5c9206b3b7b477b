"""What the server and the gallery's exporter tell the page of pictures, tables, histograms and texts."""

import json

import pytest

import rankcast
from rankcast_core.runfolder import index, layout
from rankcast_daemon.sinks.gallery import markdown
from rankcast_daemon.view import items, items_catalog
from rankcast_daemon.view.items_catalog import Catalog
from tests.support.folders import append, event, launch, scalar, tangle
from tests.support.gallery import picture, publish, stored_rows, table
from tests.support.viewer import serving


def steps_in(catalog):
    catalog.catch_up()
    found = catalog.listing()
    return {(tab, key): list(found["steps"][steps]) for tab, key, _, steps in found["series"]}


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_growing_run_has_the_steps_that_read_finds(tmp_path, monkeypatch, is_indexed):
    monkeypatch.setattr(items_catalog, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(index, "CHUNK_BYTES", 2000)
    lines, catalog = tangle(0), Catalog(tmp_path)
    (tmp_path / "media/view").mkdir(parents=True)
    for name in (line["path"] for line in lines if "path" in line):
        (tmp_path / name).touch()
    for part in (lines[:150], lines[150:]):
        (publish if is_indexed else append)(tmp_path, part)
        history = rankcast.read(tmp_path)
        points = {
            ("media", "view"): history.media("view"),
            ("text", "note"): history.texts("note"),
            ("histograms", "grad"): history.histograms("grad"),
        }
        assert steps_in(catalog) == {name: sorted({it.step for it in own}) for name, own in points.items()}
    assert catalog.count == sum(line["kind"] not in ("scalar", "launch") for line in lines)


def test_torn_damaged_and_rewritten_events(tmp_path):
    catalog, log = Catalog(tmp_path), tmp_path / layout.EVENTS
    assert steps_in(catalog) == {}
    line = json.dumps(event("text", "a", 1, text="\ud800")) + "\n"
    log.write_text(f'nonsense\n\n[1]\n{{"kind":"text","launch":1,"step":{10**30}}}\n{line[:-9]}')
    assert steps_in(catalog) == {}
    log.write_text(log.read_text() + line[-9:])
    assert steps_in(catalog) == {("text", "a"): [1]}
    log.write_text(log.read_text().replace('"a"', '"b"') + line.replace('"a"', '"c"'))
    assert steps_in(catalog) == {("text", "b"): [1], ("text", "c"): [1]}


def test_the_server_gives_one_step_and_no_table_from_outside_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(items, "_STEP_LINES", 3)
    run_dir = tmp_path / "root/a"
    names = ["good", "linked", "private", "damaged", "lost"]
    lines = [table(run_dir, name, 1, ["n"], [[2**70]], name=f"{name}.json") for name in names]
    lines += [event("text", "note", step, text=f"{step}.{i}") for step in (1, 2) for i in range(5)]
    append(run_dir, [launch(1), scalar("loss", 0, 1), *lines])
    (run_dir / layout.PRIVATE).mkdir()
    for name, target in (("linked", tmp_path / "t.json"), ("private", run_dir / layout.PRIVATE / "t.json")):
        (run_dir / f"{name}.json").symlink_to((run_dir / f"{name}.json").rename(target))
    (run_dir / "damaged.json").write_text('{"columns": ["n"], "rows": [[1, 2]], "row_ranks": [0]}')
    (run_dir / "lost.json").unlink()
    with serving(tmp_path / "root") as server:

        def at(group, key):
            return server.get("api/items/at", run="a", group=group, key=key, step=1).json()

        def content(key):
            name = at("tables", key)["rows"][1][0][2]["table"]
            return server.get("api/items/table", run="a", key=key, step=1, table=name).json()

        found = at("text", "note")
        assert ([row[2] for row in found["rows"][1]], found["left_out"]) == (["1.2", "1.3", "1.4"], 2)
        assert content("good") == {"columns": ["n"], "rows": [[{"number": str(2**70)}]], "row_ranks": [0]}
        for name in names[1:]:
            assert list(found := content(name)) == ["error"] and f"{name}.json" in found["error"]
        assert server.get("api/items/table", run="a", key="good", step=1, table="../x").status == 404
        assert server.get("api/items/at", run="a", group="text", key="note", step="soon").status == 400


def test_a_confusion_matrix_is_a_picture_and_a_late_one_takes_its_place(tmp_path):
    first, late = (
        picture(tmp_path, "c", 0, name=name, files={"counts": name}) | {"kind": "confusion"}
        for name in ("0.png", "1.png")
    )
    publish(tmp_path, [first, late | {"revision": "late"}])
    assert [(row[0], row[6:]) for row in stored_rows(tmp_path)] == [
        ("image", ()),
        ("image", ({"revision": "replace"},)),
    ]
    assert steps_in(Catalog(tmp_path)) == {("media", "c"): [0]}


@pytest.mark.parametrize(
    "text",
    [
        "lr_decay = 0.5 * lr\n\nb > a [1]",
        "<script>alert(1)</script>",
        "[a](javascript:alert(1)) <vbscript:x> ![b](data:image/png;base64,AA) [c](../run.json) [d](//example.invalid)",
    ],
)
def test_text_with_no_markup_or_with_unsafe_markup_stays_as_typed(text):
    assert markdown.tree(text) is None


def test_deep_emphasis_still_fits_in_json():
    assert "deep" in json.dumps(markdown.tree("*" * 4000 + "deep" + "*" * 4000))
