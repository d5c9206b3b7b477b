import sys
from pathlib import Path

import pytest

from rankcast_core.schema import sink_specs


def test_every_form_of_sinks_gives_names_with_options(monkeypatch):
    assert sink_specs.parse(None) == {"files": {}, "tensorboard": {}}
    monkeypatch.setenv("RANKCAST_SINKS", " wandb, console,")
    assert sink_specs.parse(None) == sink_specs.parse(("wandb", "console")) == {"files": {}, "wandb": {}, "console": {}}
    assert sink_specs.parse([]) == {"files": {}}
    given = {"wandb": {"tags": ("a",), "name": None}, "console": None, "mine": {"to": Path("x")}}
    assert sink_specs.parse(given) == {"files": {}, "wandb": {"tags": ["a"]}, "console": {}, "mine": {"to": "x"}}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (5, "list of names"),
        ([{"wandb": {}}], "not a sink's name"),
        ({"wandb": "project"}, "give a mapping"),
        ({"wandb": {"name": object()}}, "cannot be sent"),
        ("tensorbord", "did you mean 'tensorboard'"),
        ({"wandb": {"projcet": "p"}}, "did you mean 'project'"),
        ({"wandb": {"base_url": "x"}}, "no option 'base_url'"),
        ({"wandb": {"project": "a/b"}}, "none of /"),
        ({"wandb": {"tags": [""]}}, "1 to 64"),
        ({"console": {"every": 0}}, "above 0"),
        ({"files": {"a": 1}}, "takes none"),
    ],
)
def test_a_mistake_is_named_with_its_cure(given, said):
    with pytest.raises(ValueError, match=said):
        sink_specs.check(sink_specs.parse(given), installed=True)


def test_a_folder_of_old_runs_is_not_taken_for_the_package(tmp_path, monkeypatch):
    (tmp_path / "wandb").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    sink_specs.check({"wandb": {}, "unknown": {}}, installed=False)
    with pytest.raises(ValueError, match=r"pip install 'rankcast\[wandb\]'"):
        sink_specs.check({"wandb": {}}, installed=True)


def test_a_plug_in_is_found_without_being_imported(plug_in):
    sink_specs.check({"broken": {"any": 1}}, installed=True)
    with pytest.raises(ValueError, match="did you mean 'recorder'"):
        sink_specs.check({"recoder": {}}, installed=True)
