"""Each way of installing runs the main job from outside the checkout, with no torch and no extras."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import rankcast
from tests.support import tensorboard
from tests.test_manual import snippets

ROOT = Path(__file__).parent.parent
JOB = """
import numpy, rankcast
with rankcast.init("run", strict=True) as run:
    run.scalar("loss", 0.5, 0)
    run.images("input", numpy.random.rand(2, 3, 32, 32), 0, captions=["a", "b"])
    run.video("clip", numpy.random.rand(4, 3, 8, 8), 0)
"""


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
