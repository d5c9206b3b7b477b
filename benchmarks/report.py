"""The results as tables and a chart, and the targets. Most are ratios within one run, since times drift."""

import json
import math
import sys

ROW_MODULES = (
    "scalars",
    "histograms",
    "ranks",
    "reading",
    "fresh_run",
    "neighbours",
    "diagnosis",
    "watching",
    "view",
    "wandb_layer",
)
"""Files of `benchmarks/` that add rows to the table of targets. Each ends with `report.main(rows)`."""
PACES = ("back to back", "paced")


def figure(number):
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def call_table(results):
    rows, names = [], list(results["calls"])
    for case in results["calls"]["rankcast"]:
        cells = [results["calls"][name][case] for name in names]
        rows.append([case, *(f"{figure(median * 1e6)} ({figure(tail * 1e6)})" for median, tail, _ in cells)])
    return _table(["µs: median (99th percentile)", *names], rows)


def loop_table(results):
    rows = [
        [name, f"{it['slowdown']:.1%} ± {it['margin']:.1%}", f"{it['taken']:.1%}", figure(it["cpu_per_step"] * 1e3)]
        for name, it in results["loop"].items()
    ]
    return _table(["Logger", "Training slower by", "Time between steps", "CPU for logging, ms a step"], rows)


def targets(results):
    """(what, measured, "≤" or "≥", target)"""
    from benchmarks.loggers import PEERS  # not at the top, since a benchmark's child processes need no torch
    from benchmarks.work import KINDS

    calls, loop, delivery = results["calls"], results["loop"], results["delivery"]

    def over(top, bottom, case, column=0):
        return calls[top][case][column] / calls[bottom][case][column]

    for kind in KINDS:
        for pace in PACES:
            case = f"{kind}, {pace}"
            if kind not in ("scalar", "scalars"):
                yield f"{case}: over the floor", over("rankcast", "floor", case), "≤", 1.15
                yield f"{case}: the same at the 99th percentile", over("rankcast", "floor", case, 1), "≤", 2
            elif pace == "paced":
                yield f"{case}: over the floor", over("rankcast", "floor", case), "≤", 1.5
            else:
                least = 10 if kind == "scalar" else 50
                yield f"{case}: SummaryWriter over rankcast", over("SummaryWriter", "rankcast", case), "≥", least
            nearest = min(PEERS, key=lambda name, case=case: calls[name][case][0])
            yield f"{case}: the quickest peer ({nearest}) over rankcast", over(nearest, "rankcast", case), "≥", 1
    yield "images, paced: over the warm copy", over("rankcast", "warm copy", "images, paced"), "≤", 1.3
    for name in ("SummaryWriter", "wandb"):
        yield f"images, paced: {name} over rankcast", over(name, "rankcast", "images, paced"), "≥", 150
    outside = f"a rank outside `ranks` ({figure(results['outside']['seconds'] * 1e6)} µs): over an empty method"
    yield f"{outside} with the same parameters", results["outside"]["alike"], "≤", 3
    yield f"{outside} with only three", results["outside"]["bare"], "≤", 3
    stopped = results["stopped"]
    yield "scalar, with the daemon suspended: over the usual", stopped["scalar"], "≤", 1.1
    overflow = f"{figure(stopped['overflow'] * 1e3)} ms once the ring is full"
    yield f"images, with the daemon suspended ({overflow}): over the usual", stopped["images"], "≤", 1.1
    yield "training loop: slower by, %", 100 * loop["rankcast"]["slowdown"], "≤", 1.5
    cpu = loop["rankcast"]["cpu_per_step"] / loop["SummaryWriter"]["cpu_per_step"]
    yield "training loop: CPU for logging over SummaryWriter's", cpu, "≤", 0.2
    cpu = loop["rankcast"]["cpu_per_step"] / loop["Rerun"]["cpu_per_step"]
    yield "training loop: CPU for logging over Rerun's", cpu, "≤", 1
    ours, theirs = delivery["rankcast"], delivery["SummaryWriter"]
    rate = f"grids a second on one core, once warm ({figure(ours['per_second'])}): over SummaryWriter's"
    yield rate, ours["per_second"] / theirs["per_second"], "≥", 10
    yield "bytes a grid: over SummaryWriter's", ours["bytes"] / theirs["bytes"], "≤", 1.15
    start = results["start"]
    label = f"import and init ({figure(start['rankcast'] * 1e3)} ms): over wandb's"
    yield label, start["rankcast"] / start["wandb"], "≤", 0.25
    yield "idle: % of a core", 100 * results["idle"]["core"], "≤", 1
    yield "idle: MB in the daemon, its worker and its exporters", results["idle"]["bytes"] / 1e6, "≤", 200
    for name, ratios in results["scaling"].items():
        for what, ratio in zip(("the caller's time", "CPU", "the daemon's memory"), ratios, strict=True):
            yield f"ten times the {name}: {what}", ratio, "≤", 10
    yield from results["rows"]


def target_table(results, targets=targets):
    rows = []
    for what, measured, sense, target in targets(results):
        is_met = measured <= target if sense == "≤" else measured >= target
        rows.append([what, figure(measured), f"{sense} {target}", "met" if is_met else "**missed**"])
    return _table(["Ratio or amount", "Measured", "Target", ""], rows)


def main(rows):
    """Print the table of what `rows()` yields, each as in `targets`. `make bench` passes --json and collects them."""
    found = list(rows())
    print("\n" + json.dumps(found) if "--json" in sys.argv[1:] else target_table(found, iter))


def chart(results, path):
    from matplotlib.figure import Figure

    titles = {"scalars": "20 scalars", "images": "images, 16×3×256×256", "histogram": "histogram, a million values"}
    names = [name for name in results["calls"] if name != "warm copy"]
    picture = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, (kind, title) in zip(picture.subplots(1, len(titles), sharey=True), titles.items(), strict=True):
        times = [results["calls"][name][f"{kind}, paced"][0] * 1e3 for name in names]
        colours = [{"rankcast": "#0b62d6", "floor": "#d0d4da"}.get(name, "#8a93a0") for name in names]
        axes.bar_label(axes.barh(names, times, color=colours), list(map(figure, times)), padding=3)
        axes.set(xscale="log", title=title, xlabel="ms on the training thread (log scale)")
        axes.set_xlim(10 ** math.floor(math.log10(min(times) / 1.5)), max(times) * 4)
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    picture.savefig(path, dpi=100)
