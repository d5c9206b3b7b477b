"""No value is made up or lost in silence, whatever form it comes in."""

from collections.abc import Mapping

import msgpack
import numpy as np
import pytest
import torch

import rankcast
from rankcast_core.protocol.records import SCALAR, SCALARS
from tests.support import jobs


def values(folder, key):
    return [point.value for point in rankcast.read(folder).scalars(key)]


def test_two_values_for_one_key_in_a_call_give_a_warning(tmp_path):
    with rankcast.init(tmp_path, sinks=["files"]) as run:
        for key, mapping in {
            "a/b": {"a": {"b": 1}, "a/b": 3},
            "lr_0": {"lr": [1, 2], "lr_0": 3},
            "row_1": {"row_1": 1, "row": torch.tensor([2, 3])},
            "7": {7: 1, "7": 3},
        }.items():
            with pytest.warns(UserWarning, match=f"'{key}'.*two values.*rename"):
                assert run.scalars(mapping, 0)
        with pytest.warns(UserWarning, match="'h/a/b'.*rename"):
            assert run.histogram("h", {"a": {"b": np.ones(2)}, "a/b": np.ones(3), "c": [1.0], "none": None}, 0)
        for reduce in "report", "rms":
            with pytest.warns(UserWarning, match="use one of mean, sum, min, max, last or each"):
                assert not run.scalar(reduce, 1.0, 0, reduce=reduce)
    assert [values(tmp_path, key) for key in ("a/b", "lr_0", "row_1", "7", "lr_1")] == [[3], [3], [3], [3], [2]]
    history = rankcast.read(tmp_path)
    assert {key: sum(history.histograms(key)[0].counts) for key in ("h/a/b", "h/c")} == {"h/a/b": 2, "h/c": 1}
    assert history.counts["rejected"] == 7


def test_the_quick_path_keeps_the_limit_on_values(tmp_path):
    keys = dict.fromkeys(map(str, range(66_000)), 1.0)
    with rankcast.init(tmp_path, sinks=["files"]) as run:
        assert run.scalars(dict(list(keys.items())[:1000]), 0) and run.scalars(dict(list(keys.items())[1000:]), 0)
        with pytest.warns(UserWarning, match="more than 65536 values"):
            assert not run.scalars(keys, 0)
        assert all(run.scalar("loss", 1.0, step) for step in range(5000))
    counts = (history := rankcast.read(tmp_path)).counts
    assert (counts["accepted"], counts["rejected"], counts["failed"]) == (5002, 1, 0)
    assert (len(history.keys()), len(history.scalars("loss"))) == (66_001, 5000)


def test_a_record_that_the_daemon_cannot_read_costs_only_itself(tmp_path):
    unreadable = [
        msgpack.packb((SCALARS, 0, 0.0, dict.fromkeys(map(str, range(66_000)), 1.0), "mean", 1.0, None)),
        msgpack.packb((SCALARS, 0, 0.0, {"a": 1.0}, "mean", 1.0, [0] * 66_000)),
        msgpack.packb((SCALARS, 0, 0.0, {1: 1.0}, "mean", 1.0, None)),
        msgpack.packb((SCALAR, 0, 0.0, "\udcff", 1.0), unicode_errors="surrogateescape"),
    ]
    with rankcast.init(tmp_path, sinks=["files"]) as run:
        for step in range(5000):
            if step % 1250 == 0:
                assert run._recorder.stream.append(unreadable[step // 1250])
            run.scalar("loss", float(step), step)
    assert values(tmp_path, "loss") == list(range(5000))
    assert rankcast.read(tmp_path).counts["failed"] == 4


class Unfilled(Mapping):
    """As in OmegaConf, reading a value that is "???" raises."""

    def __init__(self, **values):
        self._values = values

    def __getitem__(self, name):
        if self._values[name] == "???":
            raise RuntimeError(f"Missing mandatory value: {name}")
        return self._values[name]

    def __iter__(self):
        return iter(self._values)

    def __len__(self):
        return len(self._values)


def test_a_config_value_that_cannot_be_read_costs_only_itself(tmp_path):
    class Mute:
        def __str__(self):
            raise AttributeError

    with rankcast.init(tmp_path, sinks=["files"], config=Unfilled(path="???", model=Unfilled(a="???", b=2))) as run:
        run.update_config({"mute": Mute(), "lr": 0.1})
    assert rankcast.read(tmp_path).config == {"path": "???", "model": {"a": "???", "b": 2}, "mute": "???", "lr": 0.1}


@pytest.mark.parametrize("ending", ["run.close()", "del run", "pass"])
def test_a_rank_tells_the_daemon_which_keys_it_left_to_others(tmp_path, ending):
    source = f"""
        import numpy as np, rankcast
        from rankcast._stream.stream import Stream

        tell = Stream.tell
        Stream.tell = lambda self, facts: (self.closed or print(*facts.get("skipped", ())), tell(self, facts))
        first, run = (rankcast.init("run", rank=rank, world_size=2, sinks=["files"]) for rank in (0, 1))
        x = np.zeros((4, 4))
        for key in [*map(str, range(200)), "bad_batch", "bad_batch", ["no key"]]:
            assert not run.images(key, x, 0)
        assert not (run.histogram("h", x, 0) or run.histogram("named", dict(a=x), 0) or run.text("t", "", 0))
        assert run.images("gathered", x, 0, ranks=1)
        first.close()
        {ending}
    """
    assert jobs.run_script(tmp_path, source).stdout.split() == [*map(str, range(103, 200)), "bad_batch", "h", "t"]
