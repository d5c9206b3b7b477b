"""What the server says of curves, ranks and system figures, beside the numbers that went in."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rankcast
from rankcast_core.runfolder import layout, rank_values
from tests.support.curves import curve, figures, ranked, unpacked, world
from tests.support.folders import append, event, launch, scalar, tangle
from tests.support.viewer import serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("runs")) as server:
        yield server


def line(server, route="lines", **params):
    ((found,),) = unpacked(server.get(f"api/curves/{route}", **params))
    return found


def test_lines_are_what_read_gives(server):
    history = rankcast.read(append(server.runs.root / "tangle", tangle(0, 800)))
    keys = ["mean", "sum", "unknown"]
    answers = unpacked(server.get("api/curves/lines", run="tangle", key=keys, band=1))
    for key, (whole,) in zip(keys, answers, strict=True):
        for name, column in zip(("x", "y", "time"), history.curve(key), strict=True):
            assert_array_equal(whole[name], column)
    assert [len(it["x"]) > 20 for (it,) in answers] == [True, True, False]
    for x in ("step", "time", "key:sum", "key:unknown"):
        assert not line(server, run="tangle", key="unknown", x=x, columns=9, smooth=0.5, band=1)["points"]


def test_a_thinned_line_has_only_logged_points_and_the_marked_one(server):
    values = np.random.default_rng(0).random(5000)
    values[[1234, 4000]] = 9, math.nan
    append(server.runs.root / "long", curve("loss", values))
    found = line(server, run="long", key="loss", columns=50, mark=777, smooth=0.99)
    assert len(found["x"]) < 110 and {777, 1234, 4000} <= set(found["x"])
    assert_array_equal(found["y"], values[found["x"].astype(int)])
    assert (found["points"], found["nonfinite"]) == (5000, 1)
    close = line(server, run="long", key="loss", columns=50, **{"from": 100, "to": 140})
    assert set(range(99, 142)) <= set(close["x"])


def test_another_key_is_the_axis_as_it_was_last_logged(server):
    lines = [launch(1), *curve("loss", range(6)), *curve("epoch", [10, 20], [1, 4])]
    lines += [launch(2), *curve("loss", [7, 8], [3, 4], launch=2), scalar("epoch", 4, 30, launch=2)]
    append(server.runs.root / "axes", [*lines, event("about", about={"metrics": {"lo*": {"x": "epoch"}}})])
    found = line(server, run="axes", key="loss", x="key:epoch", columns=500)
    assert found["unplaced"] == 1 and found["carried"] == 4 and found["relaunches"] == [{"launch": 2, "step": 3}]
    whole = line(server, run="axes", key="loss", x="key:epoch")
    assert (whole["x"].tolist(), whole["strokes"]) == ([10, 10, 10, 20, 20, 10, 30], [5])
    assert line(server, run="axes", key="epoch", x="time")["x"].tolist() == [1, 4, 4]
    assert server.get("api/curves/keys", run="axes").json()["axes"] == [["loss", "epoch"]]


def test_a_mean_has_the_runs_that_reach_each_step_and_their_spikes(server):
    values = np.random.default_rng(0).random((3, 2000))
    values[1, 500], values[0, 900], values[2, 1500:] = 50, math.nan, math.nan
    for number, own in enumerate((values[0], values[1], values[2, :1500])):
        append(server.runs.root / f"seed{number}", curve("loss", own))
    found = line(server, "mean", run=["seed0", "seed1", "seed2"], key="loss", columns=40)
    there = values[:, steps := found["x"].astype(int)]
    assert {500, 900} <= set(steps) and len(steps) < 200
    assert_array_equal(found["count"], np.where(steps < 1500, 3, 2))
    assert_allclose(found["y"], np.where(steps < 1500, there.mean(0), there[:2].mean(0)))
    for name, pick in {"low": np.nanmin, "high": np.nanmax, "lowest": np.nanargmin, "highest": np.nanargmax}.items():
        assert_array_equal(found[name], pick(there, axis=0))


def test_a_mean_of_runs_with_other_steps_uses_each_ones_newest_launch(server):
    append(server.runs.root / "sparse", curve("loss", [0, 40], [0, 4]))
    append(server.runs.root / "again", [*curve("loss", [2, 99], [1, 2]), *curve("loss", [4, 6], [2, 5], launch=2)])
    found = line(server, "mean", run=["sparse", "again"], key="loss", columns=99)
    assert found["x"].tolist() == [0, 1, 2, 4, 5] and found["replaced"] == 1
    assert_allclose(found["y"], [0, (10 + 2) / 2, (20 + 4) / 2, (40 + 4 + 4 / 3) / 2, 6])


def test_the_heat_map_of_1024_ranks_has_the_steps_at_which_one_stood_out(server):
    matrix = np.ma.asarray(np.random.default_rng(0).random((300, 1024), np.float32))
    matrix[123, 613], matrix[200, 77], matrix[250:, 5] = 9, math.nan, np.ma.masked
    append(folder := server.runs.root / "wide", [world(1024), *ranked(folder, "loss", matrix)])
    found = line(server, "heat", run="wide", key="loss", columns=20)
    steps, values = found["steps"].astype(int), found["values"].reshape(20, 1024)
    assert {123, 200} <= set(steps) and found["points"] == 300
    assert_array_equal(values, matrix[steps].filled(math.nan))
    assert_array_equal(values.view("<u4") == rank_values.ABSENT, matrix.mask[steps])
    for rank in (5, 77, 613):
        assert_array_equal(line(server, "rank", run="wide", key="loss", rank=rank)["y"], matrix[:, rank].compressed())
    for rank in (-1, 1024, 10**30):
        assert not line(server, "rank", run="wide", key="loss", rank=rank, columns=9)["points"]
    assert not len(line(server, "heat", run="wide", key="loss", columns=20, **{"from": 900, "to": 999})["steps"])


def test_a_rank_has_only_the_values_that_are_known_to_be_its_own(server):
    matrix = np.tile([1.0, 2, 3], (4, 1))
    matrix[1, 1] = 9
    append(folder := server.runs.root / "thinned", [world(3), *ranked(folder, "loss", matrix, every=2)])
    found = line(server, "rank", run="thinned", key="loss", rank=1)
    assert (found["x"].tolist(), found["y"].tolist()) == ([0, 1, 2], [2, 9, 2])
    (folder / layout.RANK_VALUES).write_bytes(np.float32([7, 7, 7, 1]).tobytes())
    append(folder, [event("config", config={})])
    assert line(server, "rank", run="thinned", key="loss", rank=1)["y"].tolist() == [9]


def test_figures_come_by_host_with_all_gpus_in_one_plot(server):
    samples = [
        figures(host, 50.0 + at, {"gpu/0/use_percent": at, "gpu/1/use_percent": 9}) for at in (0, 10) for host in "ab"
    ]
    append(server.runs.root / "hosts", [*samples, figures("b", 55.0, {"process/threads": 4}, rank=3)])
    names = ["gpu/use_percent", "process/threads"]
    assert server.get("api/curves/keys", run="hosts").json()["figures"] == names
    assert server.get("api/curves/hosts", run="hosts").json() == {"figures": names, "hosts": ["a", "b"]}
    answers = unpacked(server.get("api/curves/figures", run="hosts", key=names, host="b", columns=64))
    found = [(it["gpu"], it["rank"], it["x"].tolist(), it["y"].tolist()) for lines in answers for it in lines]
    assert found == [(0, None, [0, 10], [0, 10]), (1, None, [0, 10], [9, 9]), (None, 3, [5], [4])]


@pytest.mark.parametrize(
    "wrong", [{"columns": 10**9}, {"smooth": 1}, {"from": "nan", "to": 1}, {"from": 2, "to": 2}, {"x": "epoch"}]
)
def test_a_wrong_request_is_told_why(server, wrong):
    append(server.runs.root / "small", curve("loss", [1]))
    reply = server.get("api/curves/lines", run="small", key="loss", **wrong)
    assert reply.status == 400 and reply.body.startswith(f"{next(iter(wrong))} is".encode())
