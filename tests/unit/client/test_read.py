import json
import math
import random
import shutil
import warnings

import pytest

from rankcast import read
from rankcast_core.errors import FormatError
from rankcast_core.schema.reductions import FOLDS
from tests.support.folders import FOLD_VECTORS, append, event, fold_vectors, histogram, launch, scalar, tangle

NAN, INF = math.nan, math.inf


def curve(run_dir, key="loss"):
    return [(point.step, point.value) for point in read(run_dir).scalars(key)]


def test_every_kind_is_read_back(tmp_path):
    lines = [
        event("config", config={"lr": 0.1, "net": {"depth": 2}}),
        event("config", config={"net": {"width": 3}}),
        scalar("loss", 3, -INF, ranks=4),
        event("text", "note", 1, text="hi"),
        histogram("grad", 2, [0, 1], [5], nonfinite=2),
        event("audio", "sound", 4, path="media/sound/a.wav"),
        event("from-the-future", "other"),
    ]
    history = read(append(tmp_path, lines, counts={"accepted": 4, "dropped": 1}))
    assert history.keys() == ["grad", "loss", "note", "sound"]
    assert history.config == {"lr": 0.1, "net": {"width": 3}}
    assert history.counts == {"accepted": 4, "dropped": 1, "rejected": 0, "late": 0, "failed": 0}
    assert [(p.step, p.value, p.time, p.ranks) for p in history.scalars("loss")] == [(3, -INF, 1003, 4)]
    assert [(p.step, p.text) for p in history.texts("note")] == [(1, "hi")]
    assert [(p.edges, p.counts, p.nonfinite) for p in history.histograms("grad")] == [([0, 1], [5], 2)]
    assert [p.path for p in history.media("sound")] == [tmp_path / "media/sound/a.wav"]
    assert history.scalars("note") == history.media("unknown") == []


def test_a_copied_folder_gives_paths_inside_the_copy(tmp_path, monkeypatch):
    shutil.copytree(append(tmp_path / "a", [event("image", "x", path="media/x/0.png")]), tmp_path / "b")
    monkeypatch.chdir(tmp_path)
    assert read("b").media("x")[0].path == tmp_path / "b/media/x/0.png"


def test_a_resume_hides_earlier_launches_wherever_their_lines_are(tmp_path):
    first = [launch(1), scalar("loss", 0, 9), scalar("loss", 2, 8), scalar("gone", 2, 1)]
    second = [launch(2, resume_step=2), scalar("loss", 2, 5, launch=2)]
    drained = [scalar("loss", 1, 7), scalar("loss", 3, 6), event("config", step=3, config={"a": 1})]
    history = read(append(tmp_path, first + second + drained))
    assert curve(tmp_path) == [(0, 9), (1, 7), (2, 5)]
    assert (history.keys(), history.config) == (["loss"], {"a": 1})


def test_a_correction_replaces_the_most_recent_point_of_its_step(tmp_path):
    lines = [scalar("loss", step, value) for step, value in [(0, 1), (1, 2), (0, 3)]]
    fixes = [scalar("loss", step, value, revision="replace") for step, value in [(0, 4), (1, 5), (7, 6)]]
    assert curve(append(tmp_path, lines + fixes)) == [(0, 1), (1, 5), (0, 4), (7, 6)]


def test_a_late_part_folds_into_its_point_as_the_shared_vectors_say(tmp_path):
    assert {case["reduce"] for case in FOLD_VECTORS} >= FOLDS.keys()
    lines, expected = fold_vectors()
    history = read(append(tmp_path, lines))
    assert {key: history.scalars(key)[0].value for key in expected} == pytest.approx(expected, nan_ok=True)
    assert {point.ranks for key in expected for point in history.scalars(key)} == {2}


def test_a_late_part_without_a_point_goes_in_step_order(tmp_path):
    late = [scalar("loss", 1, value, revision="late", ranks=0, weight=1) for value in (2, 4)]
    append(tmp_path, [scalar("loss", 0, 0), scalar("loss", 2, 0), *late])
    assert [(p.step, p.value, p.ranks) for p in read(tmp_path).scalars("loss")] == [(0, 0, 1), (1, 3, 1), (2, 0, 1)]


def test_late_texts_are_joined_and_late_pictures_added(tmp_path):
    lines = []
    for name, step, revision in [("a", 0, ""), ("b", 1, ""), ("c", 0, "late")]:
        lines += [event(kind, "k", step, text=name, path=name, revision=revision) for kind in ("text", "image")]
    history = read(append(tmp_path, lines))
    assert [item.text for item in history.texts("k")] == ["a\n\nc", "b"]
    assert [item.path.name for item in history.media("k")] == ["a", "c", "b"]


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        (([0, 1, 2], [1, 1]), ([0, 1, 2], [3, 5])),
        (([], []), ([0, 1, 2], [2, 4])),
        (([1, 4], [3]), ([0, 2, 4], [7, 2])),
        (([4, 4], [3]), ([0, 2, 4], [6, 3])),
    ],
)
def test_late_histograms_are_pooled(tmp_path, late, expected):
    append(tmp_path, [histogram("h", 0, [0, 1, 2], [2, 4], 1), histogram("h", 0, *late, 2, revision="late")])
    (pooled,) = read(tmp_path).histograms("h")
    assert (pooled.edges, pooled.counts, pooled.nonfinite, pooled.ranks) == (*expected, 3, 2)


def test_damaged_lines_give_one_warning_and_an_unfinished_one_none(tmp_path):
    append(tmp_path, [scalar("loss", 0, 1), event("image", "x", path="../outside.png"), event("text", "t")])
    with open(tmp_path / "events.jsonl", "ab") as file:
        file.write(b"\xff{\n" + json.dumps(scalar("loss", 1, 2)).encode() + b'\n{"kind": "sca')
    with pytest.warns(UserWarning, match="skipped 3 damaged") as caught:
        assert curve(tmp_path) == [(0, 1), (1, 2)]
    assert len(caught) == 1


def test_a_damaged_manifest_costs_only_the_counts(tmp_path):
    (append(tmp_path, [scalar("loss", 0, 1)]) / "run.json").write_text("{")
    with pytest.warns(UserWarning, match="counts read as 0"):
        assert curve(tmp_path) == [(0, 1)]


def test_a_folder_that_was_only_just_made_is_an_empty_run(tmp_path):
    assert read(tmp_path).keys() == []
    (tmp_path / ".rankcast").mkdir()
    assert read(tmp_path).counts["accepted"] == 0


def test_folders_that_are_not_runs_say_what_to_name(tmp_path):
    append(tmp_path / "unet", [], version=99)
    with pytest.raises(FileNotFoundError, match="no run folder"):
        read(tmp_path / "typo")
    with pytest.raises(FormatError, match=r"such as .*unet"):
        read(tmp_path)
    with pytest.raises(FormatError, match="is a file"):
        read(tmp_path / "unet/events.jsonl")
    with pytest.raises(FormatError, match="upgrade rankcast"):
        read(tmp_path / "unet")


@pytest.mark.parametrize("seed", range(10))
def test_fuzzed_lines_never_cost_the_good_ones(tmp_path, seed):
    rng = random.Random(seed)
    odd = [
        None,
        True,
        -1,
        0,
        10**400,
        1e308,
        NAN,
        INF,
        "",
        "late",
        "\ud800",
        [],
        [NAN],
        [2, 1],
        [10**400],
        {},
        {"a": 1},
    ]
    lines = []
    for fields in tangle(seed, 600):
        for name in rng.sample([*fields, "weight", "reduce", "files", "resume_step"], rng.randrange(3)):
            fields[name] = rng.choice(odd)
        line = bytearray(json.dumps(fields).encode())
        if rng.random() < 0.2:
            line[rng.randrange(len(line))] = rng.randrange(256)
        lines.append(bytes(line) + b"\n")
    (tmp_path / "events.jsonl").write_bytes(b"".join(lines))
    append(tmp_path, [scalar("loss", 0, 1, launch=10**500)], counts={"late": rng.choice([None, "3", [], 0.5])})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert curve(tmp_path) == [(0, 1)]
        assert read(tmp_path).counts["late"] == 0
