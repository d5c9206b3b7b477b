"""Reads event files as TensorBoard does: in this process with `Reader`, or through a real server with `serve`."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.util.tensor_util import make_ndarray

_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


class Reader:
    """TensorBoard's own accumulator (the `--load_fast=false` loader) with no sampling.

    `folder` is a run folder, or any folder that holds event files. Series are lists of `(step, value)` in file order;
    a tag that is absent gives `[]`. A corrected point shows twice here: `dict(series)` keeps the correction.
    """

    def __init__(self, folder):
        folder = Path(folder)
        if (folder / "tensorboard").is_dir():
            folder /= "tensorboard"
        self.accumulator = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()

    def tags(self, plugin):
        """Sorted tags of "scalars", "images", "histograms", "text" or "audio"."""
        known = plugin in self.accumulator.ActivePlugins()
        return sorted(self.accumulator.PluginTagToContent(plugin)) if known else []

    def _series(self, tag, convert):
        found = self.accumulator.Tensors(tag) if tag in self.accumulator.tensors_by_tag else []
        return [(item.step, convert(item.tensor_proto)) for item in found]

    def scalars(self, tag):
        return self._series(tag, lambda tensor: make_ndarray(tensor).item())

    def images(self, tag):
        """Values are the encoded PNG or GIF."""
        return self._series(tag, lambda tensor: tensor.string_val[2])

    def audio(self, tag):
        """Values are the encoded WAV."""
        return self._series(tag, lambda tensor: tensor.string_val[0])

    def texts(self, key):
        return self._series(f"{key}/text_summary", lambda tensor: tensor.string_val[0].decode())

    def histograms(self, tag):
        """Values are arrays with a row of left edge, right edge and count per bin."""
        return self._series(tag, make_ndarray)

    def graph(self):
        return self.accumulator.Graph()

    def hparams(self):
        if not self.tags("hparams"):
            return {}
        content = self.accumulator.PluginTagToContent("hparams")[hparams_metadata.SESSION_START_INFO_TAG]
        cells = hparams_metadata.parse_session_start_info_plugin_data(content).hparams
        return {name: getattr(cell, cell.WhichOneof("kind")) for name, cell in cells.items()}


class Server:
    """The HTTP API of a real `tensorboard`. A `run` is a folder's path below the logdir, such as "tensorboard"."""

    def __init__(self, url):
        self.url = url

    def fetch(self, route, **query):
        with _open(f"{self.url}data/{route}?{urllib.parse.urlencode(query)}", timeout=30) as reply:
            return reply.read()

    def get(self, route, **query):
        return json.loads(self.fetch(route, **query))

    def wait(self, ask, timeout=60):
        """The first true answer of `ask()`. The server loads in the background, and refuses what it has not met."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                answer = ask()
            except (urllib.error.HTTPError, LookupError) as error:
                answer = error
            else:
                if answer:
                    return answer
            assert time.monotonic() < deadline, f"TensorBoard still answers {answer!r}"
            time.sleep(0.1)

    def scalars(self, tag, run="tensorboard"):
        """`(step, value)` pairs, once the tag is there."""
        points = self.wait(lambda: self.get("plugin/scalars/scalars", run=run, tag=tag))
        return [(step, float(value)) for _, step, value in points]

    def images(self, tag, run="tensorboard"):
        """`(step, encoded bytes)` pairs, once the tag is there."""
        items = self.wait(lambda: self.get("plugin/images/images", run=run, tag=tag))
        route = "plugin/images/individualImage"
        return [(item["step"], self.fetch(route, **dict(urllib.parse.parse_qsl(item["query"])))) for item in items]

    def hparams(self, run="tensorboard"):
        """The run's row of the HParams tab."""
        statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"]
        request = json.dumps({"allowedStatuses": statuses, "sliceSize": 1000})

        def ask():
            groups = self.get("plugin/hparams/session_groups", request=request)["sessionGroups"]
            return {group["name"]: group["hparams"] for group in groups}[run]

        return self.wait(ask)


@contextlib.contextmanager
def serve(logdir, *, fast=True):
    """A real `tensorboard` process on loopback, with its default loader or (`fast=False`) the other one."""
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", str(logdir), "--host", "127.0.0.1", "--port", "0"]
    command += [f"--load_fast={str(fast).lower()}", "--reload_interval=1"]
    command += ["--samples_per_plugin=scalars=1000000,images=10000,text=1000,audio=1000"]
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "log"), "w") as log:
        environment = os.environ | {"TMPDIR": scratch}
        process = subprocess.Popen(
            command, stdout=log, stderr=log, cwd=scratch, env=environment, start_new_session=True
        )
        try:
            deadline = time.monotonic() + 90
            while not (found := re.search(r"http://127\.0\.0\.1:\d+/", said := Path(log.name).read_text())):
                assert process.poll() is None and time.monotonic() < deadline, f"tensorboard did not start: {said}"
                time.sleep(0.1)
            yield Server(found[0])
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
