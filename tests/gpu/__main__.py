"""`make test-gpu`: the tests that need a GPU, and then the cost of logging in a training step."""

import subprocess
import sys

import torch

if not torch.cuda.is_available():
    print(f"There is no GPU that torch {torch.__version__} can use, so nothing was tested or timed.")
    sys.exit(0)
print(f"On {torch.cuda.get_device_name()}, with torch {torch.__version__}", flush=True)
commands = ["pytest", "-n", "0", "tests/integration/test_gpu.py", "-m", "gpu"], ["benchmarks.gpu_step"]
sys.exit(any([subprocess.run([sys.executable, "-m", *command]).returncode for command in commands]))  # noqa: C419
