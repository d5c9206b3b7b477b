"""From `table`'s arguments to its files, with no daemon."""

import datetime
import html.parser
import io
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from tensorboard.plugin_util import markdown_to_safe_html

from rankcast._encode.table import Rows
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import tables
from rankcast_daemon.render.kinds.table import from_rows
from tests.support.pictures import Recorder, logged

AWKWARD = [
    *("a*b*|<b>", "`x|y`", "\\", "\\|", "a\\", "[x](http://y)", "![x](y)", "<script>alert(1)</script>", "&amp;"),
    *("_a_ __b__ snake_case", "~~no~~", "# one\n- two\n\n    code", "<http://a.b>", "```\nx\n```", "---", "世界 😀"),
]


def stored(data):
    return json.loads(logged("table", data).file.content)


def shown(markdown):
    """The cells of the one table that TensorBoard makes of this, as a reader sees them."""

    class Cells(html.parser.HTMLParser):
        cells, is_inside = None, False

        def handle_starttag(self, tag, _):
            assert tag in ("table", "thead", "tbody", "tr", "th", "td", "br"), tag
            if tag == "br":
                self.cells[-1] += "\n"
            elif tag in ("th", "td"):
                self.cells, self.is_inside = [*(self.cells or []), ""], True

        def handle_endtag(self, tag):
            self.is_inside &= tag == "br"

        def handle_data(self, text):
            if self.is_inside:
                self.cells[-1] += text.replace("\xa0", " ")

    parser = Cells()
    parser.feed(markdown_to_safe_html(markdown))
    return parser.cells


def test_text_shows_in_tensorboard_as_typed():
    assert shown(logged("table", {"a*b*|<b>": AWKWARD}).data["text"]) == ["a*b*|<b>", *AWKWARD]
    assert shown(logged("table", {"x": ["\x1b[1m\0", np.float32(0.1)]}).data["text"])[1:] == ["\\x1b[1m\\x00", "0.1"]


@settings(max_examples=40, deadline=None)
@given(st.lists(st.text("ab1*_`|\\<>&;[]()!#-~:/ \n", max_size=12), min_size=2, max_size=6))
def test_any_punctuation_shows_as_typed(texts):
    found = shown(from_rows(["a", "b"], [[text, "end"] for text in texts]).data["text"])
    assert [cell.rstrip(" ") for cell in found[2::2]] == [text.rstrip(" ") for text in texts]
    assert set(found[3::2]) == {"end"}


def test_the_markdown_of_a_long_table_says_what_it_leaves_out():
    rendered = logged("table", {"n": range(5000)})
    assert rendered.data["text"].endswith("first 1,000 of 5,000 rows. The run folder has them all.")
    assert rendered.data["row_count"] == len(json.loads(rendered.file.content)["rows"]) == 5000
    assert "(30,000 more characters)" in logged("table", {"long": ["x" * 50_000]}).data["text"]


def test_every_form_gives_the_same_table():
    pandas = pytest.importorskip("pandas")
    columns = {"text": ["a", None], "n": [1, 2], "x": [0.5, 1.5], "ok": [True, False]}
    rows = [["a", 1, 0.5, True], [None, 2, 1.5, False]]
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    arrays = {name: np.array(cells) for name, cells in columns.items()}
    frame = pandas.DataFrame(columns)
    for data in columns, records, iter(records), arrays, frame, frame.convert_dtypes(), Rows(list(columns), rows):
        found = stored(data)
        assert (found["columns"], repr(found["rows"]), found["row_ranks"]) == (list(columns), repr(rows), [0, 0])
    assert stored(frame.groupby("ok")[["n"]].sum())["rows"] == [[False, 2], [True, 1]]


def test_cells_of_every_type():
    cells = [
        *((math.nan, {"number": "NaN"}), (-math.inf, {"number": "-Infinity"}), (np.int64(2**62 + 1), 2**62 + 1)),
        *((2**70, str(2**70)), (np.array(3.0), 3.0), (np.arange(3), "[0, 1, 2]"), (np.str_("s"), "s")),
        *(([{"role": "user"}], '[{"role": "user"}]'), ({"picture": "cell-0"}, '{"picture": "cell-0"}')),
        *((datetime.date(2020, 1, 2), "2020-01-02"), ("\ud800", "\\ud800")),
    ]
    assert stored({"a": [cell for cell, _ in cells]})["rows"] == [[cell] for _, cell in cells]
    assert stored({1: [0], "1": [1]})["columns"] == ["1", "1 (2)"]
    assert stored({"a": []}) == {"columns": ["a"], "rows": [], "row_ranks": []}


def test_pictures_in_a_batch_or_one_by_one():
    batch = np.random.default_rng(0).integers(0, 256, (3, 3, 5, 7), np.uint8)
    last = batch.transpose(0, 2, 3, 1)
    for column in batch, list(batch / 255), list(last), [Image.fromarray(it) for it in last]:
        rendered = logged("table", {"n": range(3), "picture": column})
        for (_, cell), expected in zip(json.loads(rendered.file.content)["rows"], last, strict=True):
            assert np.array_equal(Image.open(io.BytesIO(rendered.extras[cell["picture"]].content)), expected)
    assert "scale floats" in logged("table", {"picture": batch.astype(float)}).hints["clipped"]


def test_ranks_with_other_columns_or_no_rows_and_one_past_the_limit(monkeypatch):
    monkeypatch.setattr(tables, "ROWS", 4)
    recorder = Recorder()
    for data in {"a": [1]}, [], [{"b": 2, "a": 3}, {"rank": 4}], {"c": [5, 6]}, {"a": [7]}:
        recorder.table("key", data, 0)
    rendered = recorder.render()
    rows = [[1, None, None], [3, 2, None], [None, None, 4], [7, None, None]]
    assert json.loads(rendered.file.content) == {"columns": ["a", "b", "rank"], "rows": rows, "row_ranks": [0, 2, 2, 4]}
    assert rendered.data["text"].startswith("| a | b | rank | logging rank |")
    assert [failure[:41] for failure in rendered.failures] == ["rank 3: the table is past the limit of 4 "]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"a": [1], "b": [1, 2]}, "'b' has 2 cells and 'a' has 1"),
        ({"a": "text"}, r"single row as \[row\]"),
        ({"a": 1.5}, "not a list of cells"),
        ([[1, 2]], "row 0 is a list"),
        (np.ones((2, 2)), "pass a mapping of columns"),
        (None, "pass a mapping of columns"),
        ({"a": [1, object()]}, "row 1 of its column 'a', the cell is of type object"),
        ({"a": [np.ones((2,) * 5)]}, "a picture is H,W"),
        ({"a": np.array([1j])}, "complex"),
        (Rows(["a"], [[1], [1, 2]]), "row 1 is not a list of 1 cells"),
        ({"a": range(10**12)}, "200,000 rows"),
        (iter(lambda: {"a": 1}, None), "200,000 rows"),
        ({n: [] for n in range(1001)}, "1,000 columns"),
        (dict.fromkeys(range(11), range(200_000)), "2,000,000 cells"),
        ({"a": ["x" * 2**20] * 100_000}, "bytes of text"),
        ({"a": np.zeros((10_001, 1, 1))}, "10,000 pictures"),
        ({"a": np.broadcast_to(0, (3, 10_000, 10_000))}, "megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tables_are_refused_with_a_cure(data, words):
    with pytest.raises(InvalidRecord, match=words):
        Recorder().table("key", data, 0)
