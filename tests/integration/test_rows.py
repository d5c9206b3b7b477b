"""The quick path of `scalars`, through a real daemon."""

import collections
import enum

import numpy as np
import pytest
import torch

import rankcast
from rankcast._api import recorder
from tests.support.tensorboard import Reader


class Split(str, enum.Enum):
    TRAIN = "train"


def mappings():
    tensor = torch.tensor(0.1, requires_grad=True) * 2
    numbers = {"a": 1, "b": True, "c": np.float32(0.3), "d": 2**70, "e": float("nan"), "é": -0.0}
    yield from ({"a": tensor, "b": tensor.half()}, {"a": tensor, "b": 0.5}, numbers, collections.OrderedDict(numbers))
    yield from ({"a": torch.ones(1, 1)}, {"a": torch.ones(2), "b": 1.0}, {"a": None, "b": 1.0}, {"a": {"b": 1.0}})
    yield from ({1: 1.0}, {True: 2.0}, {Split.TRAIN: 1.0}, {"train": 2.0}, {"a": 10**400}, {"a": "text", "b": 1.0})
    yield from ({"a": torch.tensor(1j), "b": 1.0}, {"\ud800": 1.0, "?": 2.0}, {"": 1.0, "b": 1.0}, {})


OPTIONS = [{}, {"prefix": "p/"}, {"weight": torch.tensor(3)}, {"weight": -1}, {"ranks": 0}]
OPTIONS += [{"reduce": name} for name in ("max", "last", "each", "rms", ["mean"])]


@pytest.mark.filterwarnings("ignore:rankcast")
def test_the_quick_path_logs_what_the_general_one_does(tmp_path, monkeypatch):
    def log(name):
        with rankcast.init(tmp_path / name) as run:
            run.flush()
            calls = [(mapping, options) for options in OPTIONS for mapping in mappings()] * 2
            results = [run.scalars(mapping, step, **options) for step, (mapping, options) in enumerate(calls)]
        history, board = rankcast.read(run.dir), Reader(run.dir)
        curves = {key: [(p.step, p.value, p._weight) for p in history.scalars(key)] for key in history.keys()}  # noqa: SIM118
        return results, history.counts, repr(curves), repr([board.scalars(key) for key in curves]), run._recorder._forms

    *quick, forms = log("quick")
    monkeypatch.setattr(recorder.Recorder, "row", lambda *_: None)
    assert quick == list(log("general")[:-1]) and len(forms) > 10


def test_keys_past_the_limit_are_refused_and_the_others_go_on(run_dir, monkeypatch):
    monkeypatch.setattr(recorder, "KEYS", 3)
    with rankcast.init(run_dir, sinks=["files"]) as run:
        assert run.scalars({"a": 1.0, "b": 1.0}, 0) and run.text("c", "words", 0)
        with pytest.warns(UserWarning, match="'d' was not logged: it is past the limit of 3 distinct keys"):
            run.scalars({"a": 2.0, "d": 2.0}, 1)
            assert not run.scalar("d", 1.0, 1) and not run.text("d", "words", 1)
        assert run.scalar("b", 3.0, 2)
    history = rankcast.read(run_dir)
    assert history.to_pandas()[["key", "value"]].to_numpy().tolist() == [["a", 1], ["a", 2], ["b", 1], ["b", 3]]
    assert history.counts["rejected"] == 3


def test_a_resume_cuts_every_ranks_values_too(run_dir):
    for world_size, steps, resume_step in ((2, range(4), None), (3, range(2, 3), 2)):
        runs = [
            rankcast.init(run_dir, rank=r, world_size=world_size, resume_step=resume_step) for r in range(world_size)
        ]
        for step in steps:
            for run in runs:
                run.scalars({"loss": 10.0 * world_size + run.rank, "lr": 1.0}, step)
        for run in runs:
            run.close()
    steps, values = rankcast.read(run_dir).by_rank("loss")
    assert (steps.tolist(), values.tolist()) == ([0, 1, 2], [[20, 21, None], [20, 21, None], [30, 31, 32]])


@pytest.mark.parametrize("size", [0, 16])
def test_a_tensor_whose_memory_is_freed_is_rejected_as_a_value_or_a_weight(run_dir, size):
    view = torch.ones(1 << 24)[-1]
    with rankcast.init(run_dir, sinks=["files"]) as run:
        assert run.scalars({"a": view, "b": view}, 0, weight=view) and run.scalar("a", view, 1)
        view.untyped_storage().resize_(size)
        with pytest.warns(UserWarning, match="its memory has been freed"):
            assert not run.scalar("a", view, 2) and not run.scalars({"a": view, "b": view}, 2)
            assert not run.scalar("a", 1.0, 2, weight=view) and run.scalars({"a": view, "b": 2.0}, 2)
            assert run.scalars({"a": view, "c": torch.ones(2)[1]}, 2)
            assert run.scalars({"a": view, "c": torch.ones(())}, 3)
    assert [rankcast.read(run_dir).curve(key).values.tolist() for key in "ab"] == [[1, 1], [1, 2]]


@pytest.mark.parametrize("name", ["step", "ranks", "max_images"])
def test_a_tensor_whose_memory_is_freed_is_rejected_as_a_whole_number(run_dir, name):
    view = torch.ones(1 << 22, dtype=torch.int64)[-1]
    view.untyped_storage().resize_(16)
    with rankcast.init(run_dir, sinks=["files"]) as run, pytest.warns(UserWarning, match=f"its {name} cannot be read"):
        assert not run.images("a", torch.rand(1, 3, 4, 4), **{"step": 0, name: view})
