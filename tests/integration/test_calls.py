"""Log calls through a real daemon."""

import math
import threading
import warnings
import weakref

import numpy as np
import pytest
import torch
from PIL import Image

import rankcast
from rankcast._encode import checks
from tests.support.pictures import comparable


@pytest.fixture
def run(tmp_path):
    with rankcast.init(tmp_path, sinks=["files"]) as run:
        yield run


def values(run):
    assert run.flush().pending == 0
    history = rankcast.read(run.dir)
    return {key: [point.value for point in history.scalars(key)] for key in history.keys()}  # noqa: SIM118


def test_numbers_of_every_kind_are_logged(run):
    dtypes = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float64]
    given = [1, True, 1.0, np.float16(1), np.ones(()), np.ones((1, 1)), *(torch.ones(()).to(dtype) for dtype in dtypes)]
    given += [torch.ones(1, requires_grad=True) * 1, torch.nn.Parameter(torch.ones(())), torch.ones(1).to_sparse()]
    assert all(run.scalar("x", value, step) for step, value in enumerate(given))
    assert values(run) == {"x": [1.0] * len(given)}


def test_lists_and_mappings_are_flattened_and_none_is_skipped(run):
    run.scalars({"list": [1, None, 3], "row": torch.tensor([4, 5]), "a": {"b": 6, 7: 8}, "none": None}, 0, prefix="p")
    run.scalar("each", 9, 0, reduce="each")
    assert not run.scalar("none", None, 0)
    expected = {"p/list_0": 1, "p/list_2": 3, "p/row_0": 4, "p/row_1": 5, "p/a/b": 6, "p/a/7": 8, "each/rank_0": 9}
    assert values(run) == {key: [value] for key, value in expected.items()}
    assert run.stats().rejected == 0


def test_what_is_not_finite_is_kept_as_strict_json(run):
    for step, value in enumerate([math.inf, -(10**400), math.nan]):
        run.scalars({"x": value}, step)
    assert str(values(run)["x"]) == "[inf, -inf, nan]"
    assert '"value":"NaN"' in (run.dir / "events.jsonl").read_text()


def test_steps_may_be_any_whole_number(run):
    for step in (-1, np.int32(2), torch.tensor(3), 4.0, 2**63 - 1):
        assert run.scalar("x", 1.0, step)
    run.flush()
    assert [point.step for point in rankcast.read(run.dir).scalars("x")] == [-1, 2, 3, 4, 2**63 - 1]


BAD = [
    (lambda run: run.scalar("k", 5, 0.25), r"'k'.*step is 0.25.*\(key, value, step\)"),
    (lambda run: run.scalar(0.5, "k", 1), r"key is of type float.*\(key, value, step\)"),
    (lambda run: run.scalar("k", 1.0, 2**63), "64 bits"),
    (lambda run: run.scalar("k" * 513, 1.0, 0), "513 characters; use 1 to 512"),
    (lambda run: run.scalar("k", "0.5", 0), r"'k'.*text\(\)"),
    (lambda run: run.scalar("k", torch.ones(2, 3), 0), r"'k'.*\(2, 3\).*mean\(\)"),
    (lambda run: run.scalar("k", torch.ones((), dtype=torch.complex64), 0), r"abs\(\)"),
    (lambda run: run.scalar("k", torch.ones((), device="meta"), 0), "meta device"),
    (lambda run: run.scalar("k", 1.0, 0, reduce="avg"), "mean, sum, min, max, last or each"),
    (lambda run: run.scalar("k", 1.0, 0, weight=-1), "0 or more"),
    (lambda run: run.scalar("k", 1.0, 0, ranks=4), "ranks 0 to 0"),
    (lambda run: run.scalar("k", [[1.0] * 1000] * 1000, 0), "log a histogram"),
    (lambda run: run.scalars(3, {"k": 1.0}), r"\(mapping, step\)"),
    (lambda run: run.images("k", np.zeros((4, 4)), 0, max_images=0), "1 or more"),
    (lambda run: run.histogram("k", np.broadcast_to(0.0, (1 << 30,)), 0), "limit of 2 GiB"),
]


def test_bad_data_warns_once_is_counted_and_costs_nothing_else(run):
    for call, words in BAD:
        with pytest.warns(UserWarning, match=words) as caught:
            assert (call(run), call(run)) == (False, False)
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="'bad'"):
        assert run.scalars({"bad": object(), "good": 1}, 0)
    assert values(run) == {"good": [1]}
    assert run.stats().rejected == rankcast.read(run.dir).counts["rejected"] == 2 * len(BAD) + 1


def test_strict_raises_in_place_of_the_warning(tmp_path):
    with rankcast.init(tmp_path, sinks=["files"], strict=True) as run:
        for call, words in BAD:
            with pytest.raises(rankcast.InvalidRecord, match=words):
                call(run)


def test_a_warning_does_not_raise_where_warnings_are_errors(run, capfd):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not run.scalar("k", "text", 0)
    assert "'k' was not logged" in capfd.readouterr().err


def test_a_call_takes_a_snapshot_of_any_strides_and_keeps_no_reference(run):
    pixels = torch.randint(0, 256, (1, 3, 8, 12), generator=torch.Generator().manual_seed(0))
    wide = (pixels / 255).repeat_interleave(2, dim=3)
    views = [
        (pixels / 255).requires_grad_(),
        (pixels / 255).contiguous(memory_format=torch.channels_last),
        (pixels / 255).double().transpose(2, 3).contiguous().transpose(2, 3),
        wide[..., ::2],
        pixels.to(torch.uint8),
    ]
    for step in range(len(views)):
        view = views.pop()
        assert run.images("x", view, step)
        view.detach().zero_()
        reference = weakref.ref(view)
        del view
        assert reference() is None
    run.flush()
    pictures = [np.asarray(Image.open(item.path)).tolist() for item in rankcast.read(run.dir).media("x")]
    assert pictures == [pixels[0].permute(1, 2, 0).tolist()] * 5


def test_a_large_picture_and_then_a_small_one_arrive_in_order(tmp_path):
    with rankcast.init(tmp_path, sinks=["files"], buffer_bytes=1 << 20) as run:
        run.images("x", np.random.default_rng(0).random((3, 2000, 2000), np.float32), 5)
        run.images("x", np.zeros((3, 8, 8)), 6)
    found = [(item.step, Image.open(item.path).size) for item in rankcast.read(tmp_path).media("x")]
    assert found == [(5, (2000, 2000)), (6, (8, 8))]


def test_a_repeated_picture_gets_a_suffix_and_supersedes(run):
    for level in (10, 20):
        run.images("x", np.full((4, 4), level, np.uint8), 0, path="mine/a.png")
    run.flush()
    (item,) = rankcast.read(run.dir).media("x")
    assert (item.path.name, np.asarray(Image.open(item.path)).max()) == ("a-1.png", 20)
    assert np.asarray(Image.open(run.dir / "mine/a.png")).max() == 10


def test_any_key_stays_inside_the_run_folder_and_apart_from_others(run):
    keys = ["../../up", "/abs", "a/../b", "a\0b", "a_b", "日本/" + "語" * 400, ".", "x/" * 200, "bad\udc80"]
    assert all(run.images(key, np.zeros((2, 2)), 0) for key in keys)
    run.flush()
    history = rankcast.read(run.dir)
    paths = {item.path.resolve() for key in history.keys() for item in history.media(key)}  # noqa: SIM118
    assert len(paths) == len(keys)
    assert all(path.is_relative_to(run.dir / "media") and path.is_file() for path in paths)


def test_a_record_longer_than_the_ring_and_the_batch_arrives(tmp_path):
    with rankcast.init(tmp_path, sinks=["files"], buffer_bytes=4096) as run:
        assert run.scalars({f"{index:0200}": float(index) for index in range(1500)}, 0)
        assert run.scalar("after", 1.0, 0)
    assert len(rankcast.read(tmp_path).keys()) == 1501


def test_calls_are_thread_safe(run):
    def log(name):
        for step in range(500):
            run.scalar(name, float(step), step)
            run.scalar("shared", 1.0, 0, reduce="sum")

    threads = [threading.Thread(target=log, args=(f"t{index}",)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert values(run) == {"shared": [2000]} | {f"t{index}": list(range(500)) for index in range(4)}
    assert run.stats().accepted == 4000


@pytest.mark.parametrize(
    ("most", "members", "shares", "taking_part"),
    [(10, None, [3, 3, 2, 2], None), (2, None, [1, 1, 0, 0], [0, 1]), (1, [1, 3], [1, 0], [1])],
)
def test_max_images_is_shared_with_the_remainder_to_the_lowest_ranks(most, members, shares, taking_part):
    found = [checks.share(most, members, rank, 4) for rank in members or range(4)]
    assert found == [(share, taking_part) for share in shares]


def test_repeated_calls_follow_every_change_of_values_form_and_options(tmp_path):
    base = torch.randint(0, 256, (4, 3, 6, 6), generator=torch.Generator().manual_seed(0)) / 255
    limits, pair = [0, 1], base[:, :2].contiguous()
    calls = [
        (base, {}),
        (base.flip(0), {}),
        (base.transpose(2, 3), {}),
        (base.flip(1).transpose(2, 3), {}),
        (base.bfloat16(), {}),
        (base.half(), {}),
        (-base, {}),
        ((-base)._neg_view(), {}),
        (base, {"max_images": 2}),
        (base.flip(0), {"max_images": 2}),
        (base[2:], {"max_images": 2}),
        (base, {"value_range": limits}),
        (base, {"value_range": limits}),
        (base, {}),
        (base, {"origin": "lower"}),
        (base, {"std": 0.5}),
        (pair, {"mean": limits}),
        (pair, {"mean": limits}),
        (base[:1, :1], {"planes": 0, "layout": "NDHW"}),
        (base[1:2, :1], {"planes": 0, "layout": "NDHW"}),
        (base[1:2, :1], {"layout": "NDHW"}),
    ]
    # The ring holds a few of them, so that both the ring and the overflow are used.
    with rankcast.init(tmp_path, sinks=["files"], buffer_bytes=8192, strict=True) as run:
        for step, (value, options) in enumerate(calls):
            limits[1] += 1
            run.images("same", value, step, **options)
            run.images(f"fresh-{step}", value, step, **options)
    history = rankcast.read(tmp_path)
    fresh = [comparable(history.media(f"fresh-{step}")[0].path.read_bytes()) for step in range(len(calls))]
    assert [comparable(item.path.read_bytes()) for item in history.media("same")] == fresh


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn])
def test_a_logged_tensor_can_still_be_freed_and_one_that_is_freed_is_rejected(run, dtype):
    flat = torch.ones(1 << 20).to(dtype)
    shard = flat[16:]
    assert [run.histogram("weights", shard, step) for step in (0, 1)] == [True, True]
    for size in (1024, 0):
        flat.untyped_storage().resize_(size)
        with pytest.warns(UserWarning, match="FSDP"):
            assert not run.histogram("weights", shard, 2)
            assert not run.images(f"rows-{size}", [shard, shard], 2)


def test_a_rank_that_is_left_out_does_not_touch_the_value(tmp_path):
    run = rankcast.init(tmp_path, sinks=["files"], rank=1, world_size=2, straggler_timeout=0, strict=True)
    for call in ("images", "video", "segmentation", "audio", "figure", "histogram", "text"):
        assert getattr(run, call)("k", object(), 0) is False
    assert [run.overview("k", 0), run.graph(object()), run.preview("k", object())] == [False] * 3
    assert run.close().accepted == 0
