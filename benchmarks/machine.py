"""Cores and CPU time. Training gets one core; whatever processes a logger starts get another."""

import contextlib
import ctypes
import os
import resource
import time
from pathlib import Path

import psutil

TRAINING, OTHER = sorted(os.sched_getaffinity(0))[0], sorted(os.sched_getaffinity(0))[-1]
_PR_SET_CHILD_SUBREAPER = 36


def pin(core):
    """Put all of this process's threads on one core."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {core})


def start(make, training=TRAINING):
    """Make a logger whose processes run on the other core, and stay our descendants even if they detach."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    pin(OTHER)
    logger = make()
    pin(training)
    return logger


def descendants():
    return [child for child in psutil.Process().children(recursive=True) if child.status() != psutil.STATUS_ZOMBIE]


def cpu_seconds(process):
    """Of a process and of the children that it has reaped."""
    times = process.cpu_times()
    running = sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return (running / 1e9 or times.user + times.system) + times.children_user + times.children_system


def total_cpu_seconds():
    return time.process_time() + sum(map(cpu_seconds, descendants()))


def final_cpu_seconds():
    """Wait for every descendant to end. Unlike `total_cpu_seconds`, this includes those that have."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def thread_seconds(call):
    began = time.thread_time()
    call()
    return time.thread_time() - began
