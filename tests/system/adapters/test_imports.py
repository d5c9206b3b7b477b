import pytest

from tests.support.jobs import run_script

EXPORTS = {
    "lightning": ["ImageLogger", "RankcastLogger"],
    "composer": ["ImageVisualizer", "RankcastLogger"],
    "transformers": ["RankcastCallback"],
    "accelerate": ["RankcastTracker"],
    "tensorboard": ["SummaryWriter"],
}


def test_a_missing_framework_is_named_with_its_cure(tmp_path):
    source = """
        import importlib, sys
        import rankcast

        absent = "torch", "lightning", "pytorch_lightning", "composer", "transformers", "accelerate"
        assert not sys.modules.keys() & set(absent)
        sys.modules.update(dict.fromkeys(absent))
        for name in sys.argv[1:]:
            try:
                importlib.import_module(f"rankcast.{name}")
            except ImportError as error:
                print(str(error).rpartition("; ")[2])
    """
    cures = [f"pip install 'rankcast[{name}]'" for name in EXPORTS][:-1]
    assert run_script(tmp_path, source, *EXPORTS).stdout.splitlines() == [*cures, "pip install torch"]


@pytest.mark.parametrize("name", EXPORTS)
def test_public_names(name):
    pytest.importorskip(name)
    assert __import__(f"rankcast.{name}", fromlist=["*"]).__all__ == EXPORTS[name]
