"""The manual's snippets run, its links lead somewhere, and its reference matches the code."""

import inspect
import re
from pathlib import Path

import pytest

import rankcast
import rankcast_daemon
from tests.support import jobs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


# tests/system/adapters runs frameworks.md, whose snippets need a model around them.
@pytest.mark.parametrize("page", [p for p in PAGES if snippets(p) and p.stem != "frameworks"], ids=lambda p: p.stem)
def test_the_snippets_run_and_lose_nothing(page, tmp_path):
    done = jobs.run_script(tmp_path, "\n".join(snippets(page)), env={"RANKCAST_STRICT": "1"})
    histories = [rankcast.read(manifest.parent) for manifest in tmp_path.rglob("run.json")]
    assert histories, done.stderr
    for history in histories:
        assert history.keys()
        assert history.counts["failed"] == history.counts["dropped"] == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_public_names_are_the_documented_ones():
    assert sorted(rankcast.__all__) == ["InvalidRecord", "Run", "Schedule", "__version__", "init", "read", "read_runs"]
    assert rankcast_daemon.__all__ == ["Event", "Sink"]
    modules = {path.stem for path in Path(rankcast.__file__).parent.iterdir() if path.name[0] != "_"} - {"py"}
    assert modules == set(re.findall(r"`rankcast\.([a-z]+)\.[A-Z]", REFERENCE))


def test_every_call_and_option_is_in_the_reference_and_has_a_docstring():
    rows = {name: row for row, name in re.findall(r"^(\| `(\w+)\(.*)", REFERENCE, re.MULTILINE)}
    calls = {name: call for name, call in inspect.getmembers(rankcast.Run, inspect.isfunction) if name[0] != "_"}
    assert rows.keys() == calls.keys()
    for name, call in calls.items():
        row = rows[name].replace("those of `images`", rows["images"].split("|")[2])
        assert set(inspect.signature(call).parameters) - {"self", "ranks"} <= set(re.findall(r"\w+", row)), name
        assert f"run.{name}(" in call.__doc__
    assert all(f"`{name}`" in REFERENCE for name in inspect.signature(rankcast.init).parameters)


def test_every_variable_is_in_the_reference():
    sources = (path.read_text() for folder in ("client", "src", "daemon") for path in (ROOT / folder).rglob("*.py"))
    assert {name for text in sources for name in re.findall(r"RANKCAST_\w+", text)} == set(
        re.findall(r"RANKCAST_\w+", REFERENCE)
    )


@pytest.mark.parametrize("command", re.findall(r"^\| `rankcast (\w+)", REFERENCE, re.MULTILINE))
def test_every_command_shows_an_example_in_its_help(command):
    assert f"    rankcast {command}" in jobs.cli(command, "--help").stdout
