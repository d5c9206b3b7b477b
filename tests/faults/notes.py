"""What a job's processes tell the harness, by small files in the job's folder."""

import json
import time
from pathlib import Path


def write(name, value=None):
    """In the current folder. The default is the time."""
    Path(f"{name}.note").write_text(json.dumps(time.time() if value is None else value))


def read(folder, pattern):
    return [json.loads(text) for path in folder.glob(f"{pattern}.note") if (text := path.read_text())]
