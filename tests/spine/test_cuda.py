"""CUDA tensors. The queue behind the seam is tested anywhere; the rest needs a GPU."""

import threading

import numpy as np
import pytest
import torch
from PIL import Image

import rankcast
from rankcast import _cuda, _scalars

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def slow_device(monkeypatch):
    """Treats float16 tensors as on a device whose copies land when the returned event is set."""
    landed = threading.Event()
    monkeypatch.setenv("RANKCAST_CUDA_ASYNC", "1")
    for module in (_cuda, _scalars):
        monkeypatch.setattr(module, "is_cuda", lambda value: getattr(value, "dtype", None) is torch.float16)
    monkeypatch.setattr(_cuda, "begin_copy", lambda tensors: ([tensor.clone() for tensor in tensors], landed.is_set))
    return landed


def test_records_wait_for_their_copy_and_keep_their_order(tmp_path, slow_device):
    picture = np.full((4, 4), 7, np.uint8)
    with rankcast.init(tmp_path, sinks=["files"], strict=True) as run:
        assert run.scalars({"x": torch.tensor(1.0).half(), "row": torch.tensor([2.0, 3.0]).half()}, 0)
        assert run.scalar("x", 4.0, 1)
        assert run.images("im", picture, 1)
        picture[:] = 0
        assert (run.stats().accepted, run.stats().pending, rankcast.read(tmp_path).keys()) == (3, 3, [])
        slow_device.set()
    history = rankcast.read(tmp_path)
    assert [(point.step, point.value) for point in history.scalars("x")] == [(0, 1), (1, 4)]
    assert history.scalars("row_1")[0].value == 3
    assert np.asarray(Image.open(history.media("im")[0].path)).max() == 7


@needs_gpu
@pytest.mark.parametrize("staged", ["0", "1"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cuda_tensors_are_logged_as_they_were_at_the_call(staged, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("RANKCAST_CUDA_ASYNC", staged)
    batch = torch.zeros(2, 3, 8, 16, device="cuda", dtype=dtype)
    with rankcast.init(tmp_path, sinks=["files"], strict=True) as run:
        for step in range(5):
            run.scalar("x", batch[0, 0, 0, 0], step)
            run.images("im", batch[..., ::2], step)
            batch += 0.25
    history = rankcast.read(tmp_path)
    assert [point.value for point in history.scalars("x")] == [0, 0.25, 0.5, 0.75, 1]
    assert [np.asarray(Image.open(item.path)).max() for item in history.media("im")] == [0, 64, 128, 191, 255]


@needs_gpu
def test_a_staged_call_does_not_synchronise(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKCAST_CUDA_ASYNC", "1")
    batch = torch.rand(2, 3, 8, 8, device="cuda")
    with rankcast.init(tmp_path, sinks=["files"], strict=True) as run:
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert run.scalar("x", batch.mean(), 0)
            assert run.images("im", batch, 0)
        finally:
            torch.cuda.set_sync_debug_mode("default")
