"""List runs in order of one figure, with the hyperparameters that differ.

    rankcast compare runs --by val/loss
    rankcast compare 'runs/unet-*' runs/baseline --by val/accuracy --descending --csv

A run's figure is the key's last value, unless define_metric or update_summary chose another. A damaged or foreign
folder is named on standard error, and skipped.
"""

import argparse
import csv
import json
import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

from rankcast_core.schema import signs
from rankcast_daemon.base.terminal import printable

if TYPE_CHECKING:
    from rankcast_daemon.admin.comparison import Entry

HELP = "list runs by a figure, with the settings that differ"

_FIGURES_SHOWN, _CELL_CHARACTERS = 6, 40


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("where", metavar="WHERE", nargs="+", help="a run, a folder of runs, or a glob")
    parser.add_argument("--by", metavar="KEY", help="the key to sort by, lowest first (default: by folder)")
    parser.add_argument("--descending", action="store_true", help="highest first")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a list of objects, with all of each run's settings")
    form.add_argument("--csv", action="store_true", help="print a table for a spreadsheet, with every figure")


def run(args: argparse.Namespace) -> int:
    from rankcast_core.runfolder.finding import open_runs
    from rankcast_core.runfolder.summary import flat
    from rankcast_daemon.admin import comparison

    entries = list(open_runs(args.where, comparison.entry, _note))
    if not entries:
        raise ValueError(f"there is no run in {', '.join(args.where)}; name a folder that rankcast.init wrote to")
    for damaged in filter(lambda it: it.damaged_lines, entries):
        _note(f"skipped {damaged.damaged_lines} damaged line(s) of {damaged.dir}")
    if args.by is not None:
        entries = comparison.in_order(entries, args.by, descending=args.descending)
    elif args.descending:
        entries.reverse()
    settings = comparison.differing(entries)
    if args.json:
        found = [
            {name: getattr(it, name) for name in ("name", "dir", "outcome", "config", "summary")} for it in entries
        ]
        print(
            json.dumps(
                json.loads(json.dumps([it | {"differs": settings} for it in found]), parse_constant=str), indent=2
            )
        )
        return 0
    configs, summaries = [flat(it.config) for it in entries], [flat(it.summary) for it in entries]
    counts = Counter(key for summary in summaries for key in summary)
    keys = sorted(counts, key=lambda key: (key != args.by, *_interest(key), -counts[key], key))
    shown = keys if args.csv else keys[: 1 if args.by else _FIGURES_SHOWN]
    rows: list[list[Any]] = [
        [name, it.outcome, *map(summary.get, shown), *map(config.get, settings)]
        for name, it, config, summary in zip(_names(entries), entries, configs, summaries, strict=True)
    ]
    if args.csv:
        head = ["name", "outcome", *(f"summary.{key}" for key in shown), *(f"config.{name}" for name in settings)]
        csv.writer(sys.stdout, lineterminator="\n").writerows(
            [list(map(_spreadsheet_cell, row)) for row in [head, *rows]]
        )
        return 0
    for row in rows:  # A setting is shown in full, as two may differ only in a late digit.
        row[2 : 2 + len(shown)] = [f"{it:.6g}" if isinstance(it, float) else it for it in row[2 : 2 + len(shown)]]
    _print_table([["name", "outcome", *shown, *settings], *rows])
    if not args.by and keys[len(shown) :]:
        print(f"and {len(keys) - len(shown):,} more figures; choose one with --by, or see all with --csv")
    return 0


def _interest(key: str) -> tuple[bool, bool]:
    """Losses come first, and `watch`'s many keys last."""
    return key.startswith(("weights/", "gradients/")), signs.role(key) != signs.LOSS


def _note(text: str) -> None:
    print(f"rankcast compare: {printable(text)}", file=sys.stderr)


def _names(entries: "list[Entry]") -> list[str]:
    counts = Counter(it.name for it in entries)
    return [it.name if counts[it.name] == 1 else f"{it.name} ({it.dir})" for it in entries]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _spreadsheet_cell(value: Any) -> str:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and (value.lstrip()[:1] in tuple("=+-@") or value[:1] in ("\t", "\r"))
    return "" if value is None else f"'{value}" if is_formula else _text(value)


def _print_table(rows: list[list[Any]]) -> None:
    from rich.cells import cell_len

    cells = [["-" if value is None else printable(_text(value)) for value in row] for row in rows]
    half = _CELL_CHARACTERS // 2
    for row in cells[1:]:
        row[1:] = [
            cell if len(cell) <= _CELL_CHARACTERS else f"{cell[: half - 3]}...{cell[-half:]}" for cell in row[1:]
        ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
