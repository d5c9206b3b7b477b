"""What only a simulated GPU can show: how often a call waits, and what happens when the GPU is stuck or wrong."""

import contextlib
import math
import os
import signal
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import rankcast
from rankcast._process import device
from rankcast_core import limits
from rankcast_core.timeouts import TIMEOUTS
from tests.integration.test_gpu import every_call, values
from tests.support import jobs, simulated_gpu
from tests.support.pictures import comparable
from tests.support.trainer import manifest


@pytest.fixture
def start(simulated, run_dir, monkeypatch):
    """Starts a run that is past its first tensor."""

    def start(flag="1", **options):
        monkeypatch.setenv("RANKCAST_CUDA_ASYNC", flag)
        run = runs.enter_context(rankcast.init(run_dir, sinks=["files"], **options))
        assert run.scalar("first", on_gpu(1.0), 0)
        simulated.finish()
        run.flush()
        simulated.waits = simulated.copies = 0
        return run

    with contextlib.ExitStack() as runs:
        yield start
        simulated.finish()


def on_gpu(value):
    return torch.tensor(value).cuda()


@pytest.mark.parametrize("is_plain", [False, True], ids=["general path", "quick path"])
@pytest.mark.parametrize("flag", ["0", "1"])
def test_a_call_waits_once_or_never(start, simulated, run_dir, flag, is_plain):
    run, waits, copies = start(flag, strict=True), {}, {}
    if is_plain:  # real CUDA tensors are of no subclass
        run._recorder.tensor_type = simulated_gpu.Tensor
    for name, call in every_call(lambda tensor: tensor.cuda()).items():
        simulated.waits = simulated.copies = 0
        assert call(run)
        waits[name], copies[name] = simulated.waits, simulated.copies
    assert waits == dict.fromkeys(waits, int(flag == "0")) | {"overview": 0}
    # The second copy is the flag's. A mapping of five tensors is five records.
    assert copies == dict.fromkeys(copies, 1 + int(flag)) | {"overview": 0, "named": 10 if flag == "1" else 1}
    assert simulated.pins == int(flag) and bool(run._recorder._forms) == is_plain
    simulated.finish()
    run.close()
    mixed = [values(run_dir, f"mixed/{index}")[0] for index in range(5)]
    assert mixed == [2**40 + 1, 1, np.float32(0.1), 0.333984375, 5] and values(run_dir, "twenty/19") == [19]


def test_a_stuck_gpu_holds_up_no_other_key_and_what_it_holds_is_counted(start, simulated, run_dir, monkeypatch, capfd):
    monkeypatch.setitem(vars(TIMEOUTS), "gpu_stuck", 0.05)
    run, simulated.is_stuck, said = start(), True, []
    assert run.scalars({"loss": on_gpu(1.0)}, 0) and run.images("im", torch.rand(4, 4).cuda(), 0)
    assert run.scalar("loss", 2.0, 1)
    assert all(run.scalar("lr", 0.1, step) for step in range(100)) and run.text("note", "still here", 0)
    jobs.wait_for(lambda: len(values(run_dir, "lr")) == 100 and rankcast.read(run_dir).texts("note"))
    jobs.wait_for(lambda: said.append(capfd.readouterr().err) or "the GPU has not delivered 'loss'" in "".join(said))
    with pytest.warns(UserWarning, match="GPU has not delivered"):
        assert run.flush(6).pending == 3
    with pytest.warns(UserWarning, match="'loss' was not logged: the GPU had not delivered it"):
        assert run.close(10).dropped == 2
    assert values(run_dir, "loss") == [2] and manifest(run_dir)["counts"]["dropped"] == 2


def test_alerts_and_stacks_still_flow_while_the_gpu_is_stuck(start, simulated, run_dir):
    run, simulated.is_stuck = start(stall_timeout=2), True
    assert run.scalar("loss", on_gpu(1.0), 0) and run.alert("still here")
    jobs.wait_for(lambda: {alert.kind for alert in rankcast.read(run_dir).alerts} == {"user", "stall"})
    assert "test_alerts_and_stacks_still_flow" in jobs.cli("stacks", run_dir).stdout


def test_a_keys_records_keep_their_order_on_every_path(start, simulated, run_dir):
    run, side, picture = start(strict=True), torch.cuda.Stream(), torch.zeros(4, 4)
    assert run.scalar("x", 0.0, 0) and run.scalars({"x": 1.0, "y": 1.0}, 1) and run.images("im", picture, 0)
    assert run.scalar("x", on_gpu(2.0), 2) and run.images("im", picture.cuda(), 1)
    with torch.cuda.stream(side):
        assert run.scalar("x", on_gpu(3.0), 3) and run.scalar("other", on_gpu(3.0), 3)
    assert run.scalar("x", 4.0, 4) and run.scalars({"x": 5.0, "y": 5.0}, 5)
    assert run.images("im", picture, 2) and run.images("im", picture, 3)
    picture += 1
    side.run()
    jobs.wait_for(lambda: run.stats().accepted == 12 and run._recorder.stream.staging.records == 7)
    simulated.finish()
    assert run.close().pending == 0 and values(run_dir, "x") == [0, 1, 2, 3, 4, 5]
    pictures = rankcast.read(run_dir).media("im")
    assert [item.step for item in pictures] == [0, 1, 2, 3]
    assert len({comparable(item.path.read_bytes()) for item in pictures}) == 1


def test_values_on_the_cpu_keep_their_quick_paths(start, monkeypatch):
    run, picture = start(strict=True), torch.zeros(4, 4)
    for step in range(2):
        assert run.scalar("loss", on_gpu(1.0), step)
        with monkeypatch.context() as patch:
            for name in ("scalars", "parcel") if step else ():
                patch.setattr(run._recorder, name, None)
            assert run.scalar("lr", 0.1, step) and run.scalars({"a": 1, "b": torch.ones(())}, step)
            assert run.images("im", picture, step)


def test_when_pinned_memory_is_used_up_pictures_are_dropped_and_scalars_go_on(start, simulated, run_dir):
    run, batch, simulated.is_stuck = start(), torch.rand(1 << 20).cuda(), True
    with pytest.warns(UserWarning, match="dropping records, 'all' first: it does not fit the 16 MiB"):
        assert [run.histogram("all", batch, step) for step in range(4)] == [True, True, False, False]
    assert run.scalar("loss", batch[0], 0)
    for step in range(4, 9):  # the memory is used again
        simulated.finish()
        run.flush()
        assert run.histogram("all", batch, step)
    simulated.finish()
    assert run.close().dropped == 2 and (simulated.waits, simulated.pins) == (0, 1)
    assert [item.step for item in rankcast.read(run_dir).histograms("all")] == [0, 1, 4, 5, 6, 7, 8]


def test_calls_behind_a_stuck_gpu_are_bounded(start, monkeypatch):
    monkeypatch.setattr(limits, "STAGED_CALLS", 10)
    run = start()
    with pytest.warns(UserWarning, match="10 calls"):
        assert run.scalar("loss", on_gpu(1.0), 0) and sum(run.scalar("loss", 1.0, step) for step in range(1, 30)) == 9
    assert run.stats().dropped == 20


def test_batches_are_held_until_they_are_judged_and_those_past_the_limit_are_counted(start, simulated, run_dir):
    run, batch = start(), torch.zeros(1 << 19).cuda()
    with pytest.warns(UserWarning, match="dropping records, 'batch' first"):
        for step in range(9):
            assert run.keep("batch", batch if step % 2 else np.full(1 << 19, step, np.float32), step) == (step < 6)
            assert run.scalar("loss", on_gpu(math.nan if step == 1 else 1.0), step)
    simulated.finish()
    assert run.close().dropped == 3 and simulated.waits == 0
    assert [(it.step, np.load(it.path)["value"].max()) for it in rankcast.read(run_dir).kept("batch")] == [
        (0, 0),
        (1, 0),
    ]


def test_a_loss_that_was_read_by_hand_finds_its_batches(start, run_dir, monkeypatch):
    monkeypatch.setitem(vars(TIMEOUTS), "gpu_poll", 1)
    run = start()
    for step in range(9):
        run.keep("batch", batch := on_gpu([math.nan if step == 5 else 1.0]), step)
        run.scalar("loss", batch.sum().item(), step)
    run.close()
    assert [item.step for item in rankcast.read(run_dir).kept("batch")] == [4, 5]


def test_a_bad_argument_from_the_gpu_is_counted_when_it_arrives(start, simulated):
    run = start()
    with pytest.warns(UserWarning, match="'loss' was not logged: weight is"):
        assert run.scalar("loss", 1.0, 0, weight=on_gpu(-1.0))
        simulated.finish()
        assert run.flush().rejected == 1


@pytest.mark.parametrize("fault", ["wrong bytes", "no flag", "no pinned memory"])
def test_a_failed_self_check_falls_back_to_waiting_with_one_warning(start, simulated, run_dir, monkeypatch, fault):
    def copy(tensor, pinned, begin_copy=device.begin_copy):
        if fault == "wrong bytes" or len(pinned) > 1:
            begin_copy(tensor * 2, pinned)

    def pin(size):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(device, *(("pin", pin) if fault == "no pinned memory" else ("begin_copy", copy)))
    with pytest.warns(UserWarning, match="without waiting does not work here") as caught:
        run = start()
        assert run.scalars({"a": on_gpu(2.0), "b": on_gpu(3)}, 0) and simulated.waits == 1
    run.close()
    assert len(caught) == 1 and [values(run_dir, key) for key in ("first", "a", "b")] == [[1], [2], [3]]


def test_without_memory_to_join_them_tensors_are_copied_one_by_one(start, run_dir, monkeypatch):
    def stack(tensors):
        raise torch.OutOfMemoryError

    run = start("0", strict=True)
    monkeypatch.setattr(torch, "stack", stack)
    assert run.scalars({"a": on_gpu(2.0), "b": on_gpu(3.0)}, 0)
    run.close()
    assert (values(run_dir, "a"), values(run_dir, "b")) == ([2], [3])


@pytest.mark.parametrize("kind", ["mps", "xpu"])
def test_other_accelerators_get_right_values_and_their_random_state_back(start, simulated, run_dir, monkeypatch, kind):
    simulated.device, state = torch.device(kind, 0), {0: 5}
    backend = types.SimpleNamespace(
        is_available=lambda: True, get_rng_state=state.get, set_rng_state=lambda new, index: state.update({index: new})
    )
    if kind == "xpu":
        vars(backend).update(is_initialized=lambda: True, current_device=lambda: 0)
    monkeypatch.setattr(torch, kind, backend)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(kind))

    def loader():
        state[0] += 1
        yield torch.rand(2, 3, 8, 8).cuda(), on_gpu([0, 1])

    run = start(strict=True)
    assert run.preview("train", loader()) and run.scalars({"a": on_gpu(2.0), "b": on_gpu(3)}, 0)
    run.close()
    assert state == {0: 5} and (values(run_dir, "a"), values(run_dir, "b"), simulated.pins) == ([2], [3], 0)


IN_A_RANK = """
    import os, signal, sys, threading, pytest, torch, rankcast
    from tests.support.simulated_gpu import Gpu
    gpu = Gpu(pytest.MonkeyPatch())
    run = rankcast.init("run", sinks=["files"])
    for step in range(5):
        if step == 2:
            gpu.finish()
            run.flush()
        run.keep("batch", torch.ones(2).cuda(), step)
        run.scalar("loss", torch.ones(()).cuda(), step)
    run.scalar("lr", 0.1, 0)
"""


def run_rank(folder, ending):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    env = {"RANKCAST_CUDA_ASYNC": "1", "PYTHONPATH": path}
    return jobs.run_script(folder, f"{IN_A_RANK}    {ending}\n", env=env, check=False)


def test_what_the_gpu_held_at_a_kill_is_counted(tmp_path, run_dir):
    assert run_rank(tmp_path, "os.kill(os.getpid(), signal.SIGKILL)").returncode == -signal.SIGKILL
    jobs.cli("drain", run_dir)
    assert (values(run_dir, "loss"), values(run_dir, "lr"), manifest(run_dir)["counts"]["dropped"]) == (
        [1, 1],
        [0.1],
        3,
    )


def test_a_failing_rank_stores_the_batch_that_was_still_on_the_gpu(tmp_path, run_dir):
    run_rank(tmp_path, "gpu.finish(); 1 / 0")
    assert [item.step for item in rankcast.read(run_dir).kept("batch")] == [3, 4] and len(values(run_dir, "loss")) == 5
