"""Putting the page, its style and its script into a run folder."""

from __future__ import annotations

from pathlib import Path

from rankcast_daemon.gallery import folder

_ASSETS = Path(__file__).with_name("assets")
_INDEX = "index.html"
_MARK = b'<meta name="generator" content="rankcast">'
# Browsers refuse modules on file://, so the scripts are joined in this order and share one scope.
_SCRIPTS = ("dom", "store", "feed", "cards", "timeline", "media", "zoom", "plot", "curves", "notes", "summary", "app")


def install(run_dir: Path) -> Path:
    """Write the page and say where it is: `index.html`, or `gallery/index.html` if that name is someone else's."""
    gallery = folder.prepare(run_dir)
    script = b"\n".join((_ASSETS / f"{name}.js").read_bytes() for name in _SCRIPTS)
    folder.publish(gallery / "rankcast.js", b'"use strict";\n' + script)
    folder.publish(gallery / "rankcast.css", (_ASSETS / "style.css").read_bytes())
    page, html = run_dir / _INDEX, (_ASSETS / _INDEX).read_bytes()
    if page.exists() and not _is_ours(page):
        page, html = gallery / _INDEX, html.replace(_MARK, _MARK + b'<base href="../">')
    folder.publish(page, html)
    return page


def _is_ours(page: Path) -> bool:
    if not page.is_file():
        return False
    with open(page, "rb") as file:
        start = file.read(1024)
    return not start or _MARK in start
