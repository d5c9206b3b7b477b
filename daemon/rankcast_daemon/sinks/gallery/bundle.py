"""The page, its script and its style, joined from `assets/`. A run folder and `rankcast view` get the same three."""

from pathlib import Path

MARK = b'<meta name="generator" content="rankcast">'
_ASSETS = Path(__file__).with_name("assets")

# Pictures, tables, text and histograms.
_MEDIA_SCRIPTS = "store items cards stepped timeline media zoom histogram text table_rows table"

# Curves, ranks and system figures.
_CURVE_SCRIPTS = (
    "plot plot_raster plot_card curve_data curve_disk curve_paint curve_snap curve_save curves curve_sections"
    " ranks system"
)

# Browsers refuse modules on file://, so the scripts are joined in this order and share one scope.
_SCRIPTS = f"dom view source tabs {_MEDIA_SCRIPTS} {_CURVE_SCRIPTS} feed runs following status media_tabs curve_tabs"
_FRAME_SCRIPTS = "summary alerts run_filter picker run_columns runs_table app"
"""What is around the tabs above. Nothing there uses their names, so they get a scope of their own."""


def script() -> bytes:
    return b'"use strict";\n%s\n{\n%s}\n' % (_joined(_SCRIPTS, "js"), _joined(_FRAME_SCRIPTS, "js"))


def style() -> bytes:
    return _joined("style runs curves media", "css")


def html(served: bool = False) -> bytes:
    page = (_ASSETS / "index.html").read_bytes().replace(b"<!-- parts -->", _joined("media curves", "html"))
    return page.replace(b"<body>", b'<body class="served">') if served else page


def _joined(names: str, suffix: str) -> bytes:
    return b"\n".join((_ASSETS / f"{name}.{suffix}").read_bytes() for name in names.split())
