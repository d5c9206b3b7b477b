import gzip
import json
import math
import random
import re

import pytest

from rankcast_daemon.importing.parse import parse
from rankcast_daemon.importing.table import Choices

CSV = "step,loss,mIoU\n0,2.5,-0.125\n1000,1234.5,0.75\n2000,1.125,\n"
ROWS = [
    {"step": 0, "loss": 2.5, "mIoU": -0.125},
    {"step": 1000, "loss": 1234.5, "mIoU": 0.75},
    {"step": 2000, "loss": 1.125, "mIoU": None},
]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
LISTS = json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]})
CURVES = {"loss": [(0, 2.5), (1000, 1234.5), (2000, 1.125)], "mIoU": [(0, -0.125), (1000, 0.75)]}
GERMAN = CSV.replace(",", ";").replace(".", ",")


def load(content, **choices):
    points, notes = parse(content.encode() if isinstance(content, str) else content, Choices(**choices))
    found = {}
    for point in points:
        found.setdefault(point.key, []).append((point.step, point.value))
    return found, " | ".join(notes)


def curves(content, **choices):
    return load(content, **choices)[0]


SAME = {
    "plain": CSV,
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 unmarked": CSV.encode("utf-16-le"),
    "utf-16 big-endian unmarked": CSV.encode("utf-16-be"),
    "utf-32": CSV.encode("utf-32"),
    "two marks": ("\ufeff" + CSV).encode("utf-16"),
    "old mac": CSV.replace("\n", "\r"),
    "doubled cr": CSV.replace("\n", "\r\r\n"),
    "no last newline": CSV.rstrip(),
    "tabs": CSV.replace(",", "\t"),
    "spaces": CSV.replace(",", " , "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("000;", ".000;"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CSV.replace("1234.5", '"1,234.5"').replace("1000", '"1,000"'),
    "separator hint": "sep=;\n" + GERMAN,
    "title": "Results, second try,\n,,\n# seed: 3\nbatch size,32\n" + CSV,
    "empty rows and columns": CSV.replace("\n", ",\n\n,,,\n"),
    "units and totals": CSV.replace("\n", "\n-,s,%\n", 1) + "Total,1238,0.6\n",
    "header again": CSV.replace("2000,1.125,", "loss,step\n1.125,2000"),
    "step spelled otherwise": CSV.replace("step", "Global Step"),
    "typographic": CSV.replace("-", "\u2212").replace("2.5", "２.５"),
    "accountant": CSV.replace("-0.125", "(0.125)"),
    "percent": CSV.replace("0.75", "0.75 %"),
    "tensors": CSV.replace("2.5", "\"tensor(2.5, device='cuda:0')\"").replace("0.75", "np.float64(0.75)"),
    "spreadsheet error": CSV.replace("1.125,", "1.125,#DIV/0!"),
    "pandas index": ",step,loss,mIoU\n" + "".join(f"{i},{row}\n" for i, row in enumerate(CSV.split()[1:])),
    "newest first": "\n".join(CSV.split()[i] for i in (0, 3, 2, 1)),
    "long form": "step,metric,value\n" + "".join(f"{s},{k},{v}\n" for k in CURVES for s, v in CURVES[k]),
    "rows": json.dumps(ROWS, indent=2),
    "lines": LINES,
    "lines, still being written": LINES + '{"step": 3000, "lo',
    "lists": LISTS,
    "lists in a fence": f"```json\n{LISTS}\n```\n",
    "lists after a comment": "// exported\n" + LISTS,
    "numbers as strings": re.sub(r"-?[\d.]+", r'"\g<0>"', LINES),
    "pandas columns": json.dumps({name: dict(enumerate(values)) for name, values in json.loads(LISTS).items()}),
    "trainer state": json.dumps({"global_step": 2000, "log_history": ROWS}),
}


@pytest.mark.parametrize("form", SAME)
def test_a_log_reads_the_same_however_it_was_saved(form):
    assert curves(SAME[form]) == CURVES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "it is empty"),
        ("step,loss\n", "no rows"),
        ("損失,step\n1,0\n".encode("utf-16-le"), "--encoding utf-16-le"),
        ("0,2.5\n1,1.5\n", "no row of column names"),
        ("step,note\n0,fine\n", "no numbers to import; left out 'note'"),
        (CSV.replace("2.5", "about 2.5"), "line 2 has 'about 2.5' under 'loss'.*--skip 'loss'"),
        (CSV.replace("0.75", "0,75"), "line 3 has more cells than the 3 column names"),
        (CSV.replace("2.5", '"2.5'), "line 2 opens a quote"),
        (CSV.replace("mIoU", "loss"), "2 columns 'loss'"),
        (CSV.replace("mIoU", ""), "column 3 has no name"),
        ("epoch,loss\n0.5,1\n", "line 2 has 0.5 under 'epoch'.*--by-position"),
        ("step;tokens\n1;1,234\n", "may mean 1234 or 1.234; pass --decimal"),
        ("date,loss\n01/02/2024,1\n", "the day or the month may come first"),
        ("step,wait\n0,900 ms\n1,2 s\n", "another unit"),
        ("step,précision\n0,1\n".encode("cp1252"), "line 1 is not utf-8.*--encoding"),
        (f"step,{'k' * 513}\n0,1\n", "513 characters"),
        (gzip.compress(CSV.encode(), mtime=0), "compressed"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        ('{"loss": [1, 2,]}', "line 1.*comma after the last item"),
        ("{'loss': [1]}", "json.dump"),
        ('{"loss": [1, 2', "ends early"),
        (LINES.replace("1000,", "1000"), "line 2, column"),
        ("[1, 2]", "row 1 is not an object"),
        ('{"step": [0, 1, 2], "val": [5]}', "'val' has 1 values and 'step' has 3"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ('{"a":' * 40 + "1" + "}" * 40, "more than 32 deep"),
    ],
)
def test_an_unclear_file_names_the_cause(content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_options_settle_what_is_unclear():
    assert curves("step;n\n1;1,234\n", decimal=",") == {"n": [(1, 1.234)]}
    assert curves("step;n\n1;1,234\n", decimal=".") == {"n": [(1, 1234)]}
    assert curves("step,é\n0,1\n".encode("cp1252"), encoding="cp1252", prefix="old/") == {"old/é": [(0, 1)]}
    assert curves("Tokens,step,id\n64,1,7\n128,2,a\n", step="tokens", skip=["id"]) == {"step": [(64, 1), (128, 2)]}
    assert curves("epoch\n0.5\n", by_position=True) == {"epoch": [(0, 0.5)]}
    with pytest.raises(ValueError, match=r"--step names 'it'.*'loss', 'mIoU', 'step'"):
        load(CSV, step="it")


def test_whatever_is_left_out_is_mentioned():
    found, notes = load("My run\nstep,loss,note\n0,1,fine\n,2,\n1,#REF!,\n2,3")
    assert found == {"loss": [(0, 1)]}
    for part in ("line 2 for the column names", "'note'", "no 'step', the first being line 4", "#DIV/0!", "line 6"):
        assert part in notes


def test_nan_and_infinity_are_kept():
    for content in ('{"loss": [NaN, null, -Infinity]}', "loss\nnan\nn/a\n-inf\n"):
        first, second = curves(content)["loss"]
        assert first[0] == 0 and math.isnan(first[1]) and second == (2, -math.inf)


def test_lightnings_metrics_csv():
    found, notes = load("epoch,step,train_loss,val_loss\n0,49,0.9,\n0,49,,0.8\n1,99,0.5,\n1,99,,0.6\n")
    assert found == {
        "epoch": [(49, 0), (99, 1)],
        "train_loss": [(49, 0.9), (99, 0.5)],
        "val_loss": [(49, 0.8), (99, 0.6)],
    }
    assert not notes


def test_nested_values_and_a_phase_column_become_keys():
    rows = [{"iter": 1, "mode": "train", "loss": {"l1": 2}}, {"iter": 1, "mode": "Val", "iou": [3, 4]}]
    assert curves(json.dumps(rows)) == {"train/loss/l1": [(1, 2)], "val/iou_0": [(1, 3)], "val/iou_1": [(1, 4)]}


def test_steps_that_repeat_are_kept_with_a_note():
    found, notes = load("epoch,loss\n0,3\n0,2\n1,1\n")
    assert found == {"loss": [(0, 3), (0, 2), (1, 1)]}
    assert "line 3 is not at a later step" in notes


@pytest.mark.parametrize(
    "moment",
    [
        "1700000000",
        "1700000000000",
        "2023-11-14T23:13:20+01:00",
        "2023-11-14 22:13:20",
        "14.11.2023 22:13:20",
        "14/11/2023 22:13:20",
        "11/14/2023 10:13:20 PM",
        "45244.9259259259",
        "2023-11-14T22:13:20.0Z",
        "2023-11-14T23:13:20.000000000+0100",
        "2023-11-14 20:13:20-02",
    ],
)
def test_a_column_of_moments_gives_the_times_and_one_of_durations_a_curve(moment):
    points, _ = parse(f"step,time,timestamp\n3,0.25,{moment}\n".encode(), Choices())
    assert points == [("time", 3, 0.25, 1_700_000_000)]


def test_per_phase_keys_land_on_their_epochs():
    log = {"epoch": [0, 0, 1, 1], "sec": [9, 2, 8, 3], "lr": [0.1, -1, 0.1, -1], "loss": [4, 3], "val_loss": [6, 5]}
    assert curves(json.dumps(log)) == {
        "epoch": [(0, 0), (1, 1)],
        "lr": [(0, 0.1), (1, 0.1)],
        "sec": [(0, 9), (1, 8)],
        "val_sec": [(0, 2), (1, 3)],
        "loss": [(0, 4), (1, 3)],
        "val_loss": [(0, 6), (1, 5)],
    }


def test_a_resumed_per_phase_log_that_validates_now_and_then():
    log = {"epoch": [5, 6, 6, 7], "lr": [0.3, 0.2, -1, 0.1], "loss": [3, 2, 1], "val_loss": [9]}
    found = curves(json.dumps(log))
    assert (found["lr"], found["val_loss"]) == ([(5, 0.3), (6, 0.2), (7, 0.1)], [(6, 9)])
    assert found["loss"] == [(5, 3), (6, 2), (7, 1)]


def test_a_fuzzed_file_gives_points_or_a_message_about_it():
    rng = random.Random(0)
    samples = [content.encode() if isinstance(content, str) else content for content in SAME.values()]
    samples.append(b'{"epoch": [0, 0, 1, 1], "lr": [0.1, -1, 0.1, -1], "loss": [4, 3], "val_loss": [6, 5]}')
    pieces = [*'",;\n[]{}:-\0', "", "1e999", "null", "NaN", "9" * 5000, '"\\ud800"', "[[1]]", "{}", "true", "step"]
    outcomes = set()
    for _ in range(2000):
        content = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content))
            content[at : at + rng.randrange(4)] = rng.choice(pieces).encode()
        try:
            points, _ = parse(bytes(content), Choices())
            outcomes.add(all(type(p.step) is int and type(p.value) is float and p.key.encode() for p in points))
        except ValueError as error:
            assert re.match("it |line |row |entry |epoch entry |column |['\"]", str(error)), (content, error)
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
