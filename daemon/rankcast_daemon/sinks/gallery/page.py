"""Putting the page, its style and its script into a run folder."""

from pathlib import Path

from rankcast_daemon.sinks.gallery import bundle, scripts

_INDEX = "index.html"


def install(run_dir: Path) -> Path:
    """Write the page and say where it is: `index.html`, or `gallery/index.html` if that name is someone else's."""
    gallery = scripts.prepare(run_dir)
    scripts.publish(gallery / "rankcast.js", bundle.script())
    scripts.publish(gallery / "rankcast.css", bundle.style())
    page, html = run_dir / _INDEX, bundle.html()
    if _is_taken(page):
        page, html = gallery / _INDEX, html.replace(bundle.MARK, bundle.MARK + b'<base href="../">')
        if _is_taken(page):
            raise ValueError(f"neither {run_dir / _INDEX} nor {page} is rankcast's; move one of them away")
    scripts.publish(page, html)
    return page


def _is_taken(page: Path) -> bool:
    if not page.is_file():
        return page.exists()
    with open(page, "rb") as file:
        return bundle.MARK not in file.read(1024)
