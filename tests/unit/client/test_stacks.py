"""Where a real thread is said to be, and what it is said to be doing there."""

import contextlib
import gc
import queue
import threading
import weakref

import pytest
import torch

from rankcast._process import stacks
from rankcast_core.protocol import pulse
from rankcast_core.protocol.pulse import COLLECTIVE, DEVICE, NO_GRAD, WORK
from tests.support import jobs


@contextlib.contextmanager
def held_in(work):
    """`work` gets a lock to wait for, and a barrier."""
    lock, barrier, last = threading.Lock(), threading.Barrier(2), []
    lock.acquire()
    (thread := threading.Thread(target=work, args=(lock, barrier))).start()

    def has_settled():
        last.append(stacks.text_of(stacks.frames_of(thread.ident)))
        return len(last) > 10 and len(set(last[-10:])) == 1

    try:
        jobs.wait_for(has_settled)
        yield stacks.frames_of(thread.ident)
    finally:
        lock.release()
        barrier.wait() if barrier.n_waiting else None
        thread.join()


def load(lock, _):
    lock.acquire()


def from_a_queue(lock, _):
    while not lock.acquire(False):
        with contextlib.suppress(queue.Empty):
            queue.Queue().get(timeout=1)


def meet(_, barrier):
    barrier.wait()


def score(lock, _):
    with torch.no_grad():
        for _ in range(1):
            lock.acquire()


def learn(lock, _):
    with torch.no_grad():
        pass
    lock.acquire()


def read(lock, _):
    float(lock.acquire())


def in_a_hook(lock, _):
    leaf = torch.ones(1, requires_grad=True)
    leaf.register_hook(lambda _: lock.acquire() and None)
    leaf.sum().backward()


@pytest.mark.parametrize(
    ("work", "activity", "function", "call"),
    [
        (load, WORK, "load", ""),
        (from_a_queue, WORK, "from_a_queue", "threading.wait"),
        (meet, COLLECTIVE, "meet", "Barrier.wait"),
        (score, WORK, "score", NO_GRAD),
        (learn, WORK, "learn", ""),
        (read, WORK, "read", ""),
        (in_a_hook, WORK, "<lambda>", ""),
    ],
)
def test_a_place_is_the_users_own_line(work, activity, function, call):
    with held_in(work) as frames:
        place = stacks.place_of(frames)
    assert (place.activity, place.call) == (activity, call) and gc.isenabled()
    assert place.line.startswith("test_stacks.py:") and place.line.endswith(f"({function})")


def test_reading_a_number_is_a_wait_once_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    with held_in(read) as frames:
        assert stacks.place_of(frames).activity == DEVICE


def test_a_sample_keeps_no_variable_alive():
    made = []

    def compute(lock, _):
        made.append(weakref.ref(activations := torch.ones(1)))
        return lock.acquire() and activations.sum()

    with held_in(compute) as frames:
        assert made[0]() is not None
    assert made[0]() is None and stacks.place_of(frames).line.endswith("(compute)")


def test_a_deep_stack_keeps_both_ends_and_fits_a_pulse():
    def descend(lock, barrier, depth=300):
        return descend(lock, barrier, depth - 1) if depth else load(lock, barrier)

    with held_in(descend) as frames:
        sample, text = (1.0, stacks.place_of(frames)), stacks.text_of(frames)
    lines = text.splitlines()
    assert "threading.py" in lines[0] and "more frames" in text and lines[-1].endswith("(load)")
    assert pulse.unpack(pulse.pack([sample], text)) == ([1.0], [sample[1]], b"\0", text)


@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize("damage", [None, 3, b"\xff" * 8, [[9, "a", "b"]], [[0, "\x1b", ""]], {}])
def test_a_damaged_pulse_is_ignored(at, damage):
    fields = pulse.pack([(1.0, pulse.Place(WORK, "a.py:1", ""))], "a.py:1")
    fields[at] = damage
    assert pulse.unpack(fields) is None
