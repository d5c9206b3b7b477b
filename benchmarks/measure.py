"""The measurements of one logger. Each runs in a process of its own, and checks that every record arrived."""

import contextlib
import json
import statistics
import sys
import tempfile
import time
import timeit
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.loggers import LOGGERS, PEERS
from benchmarks.work import KEYS, KINDS, Work

_SECONDS_PER_CASE = 2.5


class Subject:
    """A logger, and a count of what it was given."""

    def __init__(self, name, folder, training=machine.TRAINING):
        self.name, self.folder, self.step, self.sent = name, folder / name, 0, Counter()
        self.logger = machine.start(lambda: LOGGERS[name](self.folder), training)

    def time(self, kind, values, between=None):
        call, clock, times = getattr(self.logger, kind), time.perf_counter, []
        for step, value in enumerate(values, self.step):
            if between:
                between(value)
            began = clock()
            call(value, step)
            times.append(clock() - began)
        self.step += len(values)
        self.sent[kind] += len(values) * (len(KEYS) if kind == "scalars" else 1)
        return times

    def close(self):
        found = self.logger.close()
        lost = {kind: count - found[kind] for kind, count in self.sent.items() if found and found[kind] != count}
        assert found is None or (found and not lost), f"{self.name} lost records: {lost or self.sent}"


def calls(names, work, folder):
    """Median and 99th percentile by logger, kind and pace. Loggers named together take turns, so drift hits all."""

    def paced(value):
        work.train()
        if hasattr(value, "clamp_"):
            value.clamp_(-10, 10)  # as a model's output is, it has just been written

    subjects, results = [Subject(name, folder) for name in names], {name: {} for name in names}
    for kind in KINDS:
        is_small = kind in ("scalar", "scalars")
        for subject in subjects:
            subject.time(kind, [work.value(kind)])
            subject.logger.settle()
        for pace, between in (("back to back", None), ("paced", paced)):
            # A burst of pictures fits the ring. Paced, they come every tenth step, so the daemon keeps up.
            size = (20 if between else 500) if is_small else (1 if between else 4)
            times = {name: [] for name in names}
            least = 1 if names[0] in PEERS else 10 if is_small else 100 // size
            rounds, deadline = 0, time.monotonic() + _SECONDS_PER_CASE
            while rounds < least or (names[0] in PEERS and (time.monotonic() < deadline or rounds * size < 4)):
                values = [work.value(kind) for _ in range(size)]
                for subject in subjects:
                    times[subject.name] += subject.time(kind, values, between)
                    subject.logger.settle()
                rounds += 1
            for name in names:
                results[name][f"{kind}, {pace}"] = [*np.percentile(times[name], [50, 99]), len(times[name])]
    for subject in subjects:
        subject.close()
    return results


def outside(names, work, folder):
    """A call on a rank that is not in `ranks`, over an empty method's with the same parameters or with just three."""
    import rankcast

    class Bare:
        def images(self, key, batch, step):
            pass

    namespace = {}
    keywords = ", ".join(f"{name}=None" for name in rankcast.Run.images.__kwdefaults__)
    exec(f"class Alike:\n def images(self, key, batch, step, *, {keywords}): pass", namespace)

    with rankcast.init(folder / "outside", sinks=["files"], rank=0, world_size=2) as first:
        other = rankcast.init(first.dir, sinks=["files"], rank=1, world_size=2)
        runs = other, namespace["Alike"](), Bare()
        timers = [timeit.Timer('run.images("x", x, 5)', globals={"run": run, "x": None}) for run in runs]
        ours, alike, bare = np.min([[timer.timeit(50_000) for timer in timers] for _ in range(20)], axis=0)
        other.close()
    return {"seconds": ours / 50_000, "alike": ours / alike, "bare": ours / bare}


def stopped(names, work, folder):
    """Calls while the daemon is suspended, over the same calls while it runs. Eight grids fit the ring."""
    from tests.support import jobs

    subject, grids, times = Subject(names[0], folder), [work.value("images") for _ in range(8)], defaultdict(list)
    pid = jobs.daemon_pid(subject.folder)
    for _ in range(8):
        for state, context in (("running", contextlib.nullcontext()), ("stopped", jobs.stopped(pid))):
            with context:
                times[state, "scalar"] += subject.time("scalar", [0.5] * 500)
                times[state, "images"] += subject.time("images", grids)
                if state == "stopped":
                    times[state, "overflow"] += subject.time("images", grids[:5])[2:]
            subject.logger.settle()
    subject.close()
    median = {case: statistics.median(each) for case, each in times.items()}
    ratios = {kind: median["stopped", kind] / median["running", kind] for kind in ("scalar", "images")}
    return ratios | {"overflow": median["stopped", "overflow"]}


def loop(names, work, folder):
    """Slowdown and CPU of a step with 20 scalars, and a grid every tenth. Logged and unlogged blocks alternate."""
    subject, grids = Subject(names[0], folder), [work.value("images") for _ in range(2)]
    rows, logger = [work.value("scalars") for _ in range(20)], subject.logger
    subject.time("images", grids)
    logger.settle()

    def block(is_logged):
        began, training = time.perf_counter(), 0.0
        for index, row in enumerate(rows):
            mark = time.thread_time()
            work.train()
            training += time.thread_time() - mark
            if is_logged:
                subject.time("scalars", [row])
                if index % 10 == 0:
                    subject.time("images", [grids[index // 10]])
        return time.perf_counter() - began, training

    slowdowns, taken, cpu, pairs = [], [], 0.0, {"rankcast": 80, "own thread": 20}.get(names[0], 4)
    for pair in range(pairs):
        plain = None if pair % 2 else block(False)
        before = machine.total_cpu_seconds()
        logged, training = block(True)
        logger.settle()
        cpu += machine.total_cpu_seconds() - before - training
        plain = plain or block(False)
        slowdowns.append(logged / plain[0] - 1)
        taken.append(logged / training - plain[0] / plain[1])
    subject.close()
    margin = 2 * statistics.stdev(slowdowns) / pairs**0.5
    result = {"slowdown": statistics.mean(slowdowns), "margin": margin, "taken": statistics.mean(taken)}
    return result | {"cpu_per_step": cpu / pairs / len(rows)}


def delivery(names, work, folder):
    """Grids a second from the call to every output, with the caller and the logger's processes on one core."""
    subject = Subject(names[0], folder, training=machine.OTHER)
    grids = [work.value("images") for _ in range(8)]
    subject.time("images", grids[:1])
    subject.logger.settle()
    rates = []
    for _ in range(2 if names[0] in PEERS else 12):
        began = time.perf_counter()
        subject.time("images", grids)
        subject.logger.settle()
        rates.append(len(grids) / (time.perf_counter() - began))
    subject.close()
    size = sum(path.stat().st_size for path in subject.folder.rglob("events.out.*")) / subject.sent["images"]
    return {"per_second": statistics.median(rates), "bytes": size}


def idle(names, work, folder):
    """CPU and memory of a run that has logged each kind and then rests."""
    subject = Subject(names[0], folder)
    for kind in KINDS:
        subject.time(kind, [work.value(kind)])
    subject.logger.settle()
    time.sleep(2)
    before = machine.total_cpu_seconds()
    time.sleep(10)
    share = (machine.total_cpu_seconds() - before) / 10
    memory = sum(process.memory_info().rss for process in machine.descendants())
    subject.close()
    return {"core": share, "bytes": memory}


def main(measurement, products, *names):
    work = Work()
    work.products = int(products)
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as folder:
        result = globals()[measurement](list(names), work, Path(folder))
    print("\n" + json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
