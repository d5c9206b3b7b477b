"""Each way of installing runs the main job from outside the checkout, with no torch and no extras."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rankcast
from tests.integration.test_manual import snippets
from tests.support import tensorboard

ROOT = Path(__file__).parents[2]
JOB = """
import numpy, rankcast
with rankcast.init("run", strict=True) as run:
    run.scalar("loss", 0.5, 0)
    run.images("input", numpy.random.rand(2, 3, 32, 32), 0, captions=["a", "b"])
    run.video("clip", numpy.random.rand(4, 3, 8, 8), 0)
"""
EVERY_CODEC = """
import numpy, rankcast
ids, pixels = numpy.arange(1024).reshape(1, 32, 32) % 3, numpy.random.rand(1, 3, 32, 32)
with rankcast.init("codecs", sinks={"tensorboard": {}, "wandb": {"mode": "offline"}}, strict=True) as run:
    run.segmentation("masks", pixels, 0, target=ids, prediction=ids, class_names=["a", "b", "c"])
    run.video("film", numpy.random.rand(4, 3, 32, 32), 0, format="mp4")
    run.histogram("values", pixels, 0)
    run.audio("sound", numpy.zeros(800), 0, sample_rate=8000)
assert rankcast.read("codecs").keys() == ["film", "masks", "sound", "values"]
"""
AT_THE_BOUNDS = [
    "tests/unit/daemon/test_config.py",
    "tests/integration/shared_daemon",
    "tests/integration/sinks/test_tensorboard.py",
    "tests/integration/sinks/test_commands.py",
    "tests/integration/test_view_server.py",
]


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", *(pytest.param(it, marks=pytest.mark.slow) for it in ("sdist", "git"))])
def test_an_installed_copy_runs_the_main_job(source, tmp_path):
    target = f"git+{ROOT.as_uri()}"
    if source != "git":
        call(sys.executable, "-m", "build", f"--{source}", "--outdir", "dist", ROOT, cwd=tmp_path)
        (target,) = (tmp_path / "dist").iterdir()
    call(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    call(python, "-m", "pip", "install", "--no-compile", target, cwd=tmp_path)

    assert call(python, "-c", JOB, cwd=tmp_path).stderr == ""
    assert call(python.with_name("rankcast"), "--version", cwd=tmp_path).stdout == f"rankcast {rankcast.__version__}\n"
    reader = tensorboard.Reader(tmp_path / "run")
    assert (reader.scalars("loss"), reader.tags("images")) == ([(0, 0.5)], ["clip", "input"])
    assert (tmp_path / "run/index.html").exists()

    # torch is not installed there, so its calls are untyped; rankcast's own must pass on their annotations.
    example = snippets(ROOT / "README.md")[0] + 'run.scalar("x", 1.0, 0, reduce="avg")  # type: ignore[arg-type]\n'
    (tmp_path / "example.py").write_text(example)
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\n[mypy-torch]\nignore_missing_imports = True\n")
    call(sys.executable, "-m", "mypy", "--python-executable", python, "example.py", cwd=tmp_path)


def oldest_python():
    found = [*Path.home().glob(".pyenv/versions/3.10.*/bin/python"), shutil.which("python3.10")]
    return found[0] or pytest.skip("there is no Python 3.10")


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_lower_bounds_work(tmp_path, spool):
    """Every direct dependency at its bound. What those need in turn is at its newest, as pip would choose."""
    declared = (ROOT / "pyproject.toml").read_text().partition("\ndependencies = [")[2].partition("\nlightning = ")[0]
    pins = [f"{name}=={version}" for name, version in re.findall(r'"([\w-]+)>=([\d.]+)', declared)]
    assert {"tensorboard", "numpy", "wandb", "av"} <= {pin.partition("==")[0] for pin in pins}
    call(oldest_python(), "-m", "venv", "--upgrade-deps", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    tools = ("setuptools", "pytest", "pytest-timeout")
    call(python, "-m", "pip", "install", "--no-compile", "--upgrade", f"{ROOT}[wandb,mp4]", *pins, *tools, cwd=tmp_path)

    for job in (JOB, EVERY_CODEC):
        assert call(python, "-c", job, cwd=tmp_path).stderr == ""
    for command in (["tensorboard", "--version"], ["rankcast", "status", "run"]):
        call(python.with_name(command[0]), *command[1:], cwd=tmp_path)
    short = spool.parent / "inner"  # for the sockets' sake
    call(python, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={short}", *AT_THE_BOUNDS, cwd=ROOT)
