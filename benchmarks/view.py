"""`rankcast view` on many runs, in Chromium: its start beside TensorBoard's, a zoom, one more run, and its memory.

    python -m benchmarks.view [--runs 100] [--points 20000000]

Four runs are logged by two ranks each. The others are hard links to those, which the server and TensorBoard read as
runs of their own. All files are in the page cache, and the browser is open before the command is given.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import rankcast
from benchmarks import report
from benchmarks.scaling import peak_bytes
from rankcast_core.runfolder import layout
from rankcast_daemon.sinks.gallery.indexer import Indexer
from tests.support import browser, jobs, tensorboard

KEYS = [f"train/metric_{index}" for index in range(20)]
LOGGED, SPIKE = 4, 50.0
_IS_DRAWN = "() => document.querySelector('.plot[aria-busy=false]') && !document.querySelector('.plot[aria-busy=true]')"
_CHANGE = f"""async (changes) => {{
    const until = async (isDone) => {{
        do await new Promise((resolve) => setTimeout(resolve, 5)); while (!isDone());
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    }};
    const topOf = (node) => node.getBoundingClientRect().top;
    const isOnScreen = (card) => card.offsetParent && topOf(card.querySelector("canvas")) < topOf(byId("footer"));
    const cards = [...document.querySelectorAll(".plot")].filter(isOnScreen);
    const began = performance.now();
    view.set(changes);
    await until(() => cards.every((card) => card.getAttribute("aria-busy") !== "true"));
    const seconds = (performance.now() - began) / 1000;
    await until({_IS_DRAWN});
    return seconds;
}}"""
_INKED = """(rows) => {
    const canvas = document.querySelector(".plot canvas");
    const { data } = canvas.getContext("2d").getImageData(0, rows[0], canvas.width, rows[1] - rows[0]);
    const isInk = (at) => data[at + 3] > 20 && Math.abs(data[at] - data[at + 2]) > 15 || data[at + 1] - data[at] > 40;
    const found = Array.from({ length: data.length / 4 }, (_, i) => i).filter((i) => isInk(4 * i));
    const { left, right } = PLOT_MARGIN;
    return [...new Set(found.map((i) => ((i % canvas.width) - left) / (canvas.width - left - right)))];
}"""


def odd_steps(number, steps):
    """Where a logged run has a spike, and where a NaN."""
    return int(steps * (0.42 + 0.04 * number)), int(steps * (0.44 + 0.04 * number))


def log(folder, number, steps):
    chance, (spike, nan) = np.random.default_rng(number), odd_steps(number, steps)
    options = {"sinks": ["files", "tensorboard"], "config": {"lr": 10.0**-number}, "diagnose": False, "world_size": 2}
    runs = [rankcast.init(folder, rank=rank, **options) for rank in range(2)]
    for step in range(steps):
        for run in runs:
            values = (np.exp(-step / steps * (1 + number)) + chance.random(len(KEYS)) / 4).astype(np.float32)
            values[0] = SPIKE if step == spike else np.nan if step == nan else values[0]
            assert run.scalars(dict(zip(KEYS, values.tolist(), strict=True)), step)
    assert not any(run.close(600).pending for run in runs)
    jobs.wait_for(lambda: jobs.status(folder) is None)


def make(root, count, steps):
    names = [f"run-{number:03}" for number in range(count)]
    for number, name in enumerate(names):
        if number < LOGGED:
            log(root / name, number, steps)
        else:
            skipped = shutil.ignore_patterns(layout.PRIVATE, "gallery")
            shutil.copytree(root / names[number % LOGGED], root / name, copy_function=os.link, ignore=skipped)
    for name in names[:LOGGED]:
        Indexer(root / name).finish()  # a new link changes the events' change time
    return names


@contextlib.contextmanager
def process(*arguments):
    """A Python command, and the first address that it prints."""
    with tempfile.TemporaryDirectory() as scratch:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        environment = os.environ | {"TMPDIR": scratch}
        command = [sys.executable, "-u", "-m", *map(str, arguments)]
        with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as started:
            try:
                found = (re.search(r"http://127\.0\.0\.1:\S+", line) for line in started.stdout)
                yield psutil.Process(started.pid), next(filter(None, found))[0]
            finally:
                os.killpg(started.pid, signal.SIGKILL)


def tensorboard_seconds(root, names, steps):
    """With its quick loader and its default sampling, which keeps 1,000 points of each curve."""
    began = time.perf_counter()
    options = "--logdir", root, "--host", "127.0.0.1", "--port", 0, "--load_fast=true"
    with process("tensorboard.main", *options) as (_, url):
        server = tensorboard.Server(url)
        for name in names:
            ask = {"run": f"{name}/tensorboard", "tag": KEYS[-1]}
            server.wait(lambda ask=ask: server.get("plugin/scalars/scalars", **ask)[-1][1] == steps - 1, 1800)
        return time.perf_counter() - began


def rest(server):
    """Until the server has done what the page asked of it in the background."""
    while server.cpu_percent(0.3) > 20:
        pass


def zoom_seconds(page, steps, shown):
    """The median of five zooms. After each, the canvas must have the spike and the NaN of each run that is `shown`."""
    times = []
    for turn in range(5):
        low, high = int(steps * 0.08 * turn), int(steps * (0.99 - 0.08 * turn))
        times.append(page.evaluate(_CHANGE, {"range": f"{low}:{high}"}))
        inked = [np.array(page.evaluate(_INKED, rows)) for rows in ((40, 50), (0, 4))]
        for number in {number % LOGGED for number in shown}:
            for step, places in zip(odd_steps(number, steps), inked, strict=True):
                assert (abs(places - (step - low) / (high - low)) < 0.01).any(), f"step {step} is not drawn"
    return statistics.median(times)


def drive(page, server, names, steps):
    page.wait_for_function(_IS_DRAWN)
    results, few = {}, min(7, len(names) - 3)
    for label, count in (("few", few), ("all", len(names) - 3)):
        page.evaluate(_CHANGE, {"run": names[:count], "range": None})
        rest(server)
        added = []
        for shown in range(count + 1, count + 4):
            added.append(page.evaluate(_CHANGE, {"run": names[:shown]}))
            said = page.locator(".plot canvas").first.get_attribute("aria-label")
            assert f" {shown * steps:,} points" in said, said
        results[f"add {label}"], results[label] = statistics.median(added), shown
        results[f"zoom {label}"] = zoom_seconds(page, steps, range(shown))
    for share in (0.5, 1, 0):  # so that the server has been asked for every key
        page.evaluate(f"scrollTo(0, {share} * (document.body.scrollHeight - innerHeight))")
        rest(server)
        page.wait_for_function(_IS_DRAWN)
    page.evaluate(_CHANGE, {"group": "config:lr", "smooth": 0.9})
    page.evaluate(_CHANGE, {"tab": "ranks", "rank": 1})
    page.evaluate("view.set({ tab: 'runs' })")
    rest(server)
    return results | {"peak": peak_bytes(server)}


def measure(root, names, steps):
    starts = []
    with browser.chromium() as chromium:
        for turn in range(3):
            with contextlib.closing(chromium.new_context(viewport=browser.LAPTOP)) as context:
                context.set_default_timeout(300_000)
                page, began = context.new_page(), time.perf_counter()
                with process("rankcast_daemon", "view", root, "--port", 0) as (server, url):
                    page.goto(url, wait_until="commit")
                    page.wait_for_function("() => document.querySelector('.plot[aria-busy=false]')")
                    starts.append(time.perf_counter() - began)
                    results = drive(page, server, names, steps) if turn == 2 else {}
    return results | {"start": statistics.median(starts), "tensorboard": tensorboard_seconds(root, names, steps)}


def rows():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100, help="at least 4")
    parser.add_argument("--points", type=int, default=20_000_000, help="in all runs together")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    steps = args.points // args.runs // len(KEYS)
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as scratch:
        results = measure(Path(scratch), make(Path(scratch), args.runs, steps), steps)
    what = f"`view` of {args.runs} runs, {steps * len(KEYS) * args.runs:,} points"
    yield f"{what}: seconds from the command to the first curve", results["start"], "≤", 2
    slower = results["tensorboard"] / results["start"]
    yield f"`view`: TensorBoard's time to load them ({results['tensorboard']:.1f} s) over that", slower, "≥", 10
    for label in ("few", "all")[: 1 + (results["all"] > results["few"])]:
        shown = f"`view`, {results[label]} runs overlaid in every plot on the screen"
        yield f"{shown}: ms to zoom", results[f"zoom {label}"] * 1e3, "≤", 200
        yield f"{shown}: ms to add one", results[f"add {label}"] * 1e3, "≤", 200
    yield "`view`, after drawing every key of every run: the server's peak MB", results["peak"] / 1e6, "≤", 500


if __name__ == "__main__":
    report.main(rows)
