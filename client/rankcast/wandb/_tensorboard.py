"""`sync_tensorboard`: what torch's and tensorboardX's writers write also goes to the run, at their `global_step`.

A script has usually imported its writer before `init`. So the hook is on the class that all summaries pass through.
"""

import contextlib
import functools
import importlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from rankcast._adapters import arguments, followed
from rankcast._api.recorder import REPORTED
from rankcast.wandb import _current, _values
from rankcast.wandb._media import Audio, Histogram, Media, Text
from rankcast.wandb._pictures import Image, Video
from rankcast.wandb._rows import Rows


class _Follower:
    current: "_Follower | None" = None
    is_for_all = False
    """After `patch`, every run follows the writers."""
    root: Path | None = None
    """Tags that are written here are keys as they stand. By default it is the first writer's folder."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self._steps = rows, arguments.Steps()

    def prefix(self, writer: Any) -> str:
        folder = Path(os.path.abspath(writer.get_logdir()))
        root = self.root = self.root or folder
        return "".join(
            f"{it}/" for it in (folder.relative_to(root).parts if folder.is_relative_to(root) else [folder.name])
        )

    def add(self, prefix: str, value: Any, step: Any) -> None:
        run, key, kind = self.rows.run, prefix + value.tag, value.WhichOneof("value")
        plugin = value.metadata.plugin_data.plugin_name
        if plugin == "text":
            key = key.removesuffix("/text_summary")
        step = self._steps.of(key, step)
        if kind == "simple_value" or plugin == "scalars":
            number = (
                value.simple_value if kind == "simple_value" else [*value.tensor.float_val, *value.tensor.double_val][0]
            )
            run.scalar(key, number, step, ranks=self.rows.folding, reduce=REPORTED)
            self.rows.figures.add_row({key: number})
        elif plugin == "hparams":
            from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

            cells = HParamsPluginData.FromString(value.metadata.plugin_data.content).session_start_info.hparams
            if found := {name: getattr(it, field) for name, it in cells.items() if (field := it.WhichOneof("kind"))}:
                run.update_config(found)
        elif media := _as_media(value, kind, plugin):
            _values.send(run, key, media.snapshot(), step, run.rank if isinstance(media, Text) else self.rows.folding)


def _as_media(value: Any, kind: str, plugin: str) -> Media | None:
    """None for what only TensorBoard shows, such as a mesh. That stays in the writer's own folder."""
    if plugin == "text":
        return Text("\n\n".join(text.decode(errors="replace") for text in value.tensor.string_val))
    if kind == "image":
        content = value.image.encoded_image_string
        return (Video if content.startswith(b"GIF") else Image)(io.BytesIO(content))
    if kind == "audio":
        return Audio(io.BytesIO(value.audio.encoded_audio_string))
    if kind == "histo":  # it has each bin's upper edge, and begins with an empty bin
        counts, edges = list(value.histo.bucket), list(value.histo.bucket_limit)
        if counts[0] or not counts[1:]:
            return Histogram(np_histogram=(counts, [min(value.histo.min, np.nextafter(edges[0], -np.inf)), *edges]))
        return Histogram(np_histogram=(counts[1:], edges))
    return None


def patch(save: bool = True, tensorboard_x: Any = None, pytorch: Any = None, root_logdir: Any = "") -> None:
    """Follow the writers, in the run that is open and in later ones."""
    _Follower.is_for_all, _Follower.root = True, Path(os.path.abspath(root_logdir)) if root_logdir else None
    if (run := _current.get()) and not run.disabled:
        follow(run._rows)


def unpatch() -> None:
    _Follower.is_for_all, _Follower.root, _Follower.current, followed.run = False, None, None, None


def is_patched() -> bool:
    return _Follower.is_for_all


def follow(rows: Rows) -> None:
    _Follower.current, followed.run = _Follower(rows), rows.run
    for library in ("torch.utils.tensorboard", "tensorboardX"):
        with contextlib.suppress(ImportError):
            _hook(importlib.import_module(library).FileWriter)


def is_following(rows: Rows) -> bool:
    return _Follower.current is not None and _Follower.current.rows is rows


def leave(rows: Rows) -> None:
    if is_following(rows):
        _Follower.current = followed.run = None


@functools.cache
def _hook(file_writer: Any) -> None:
    begin, add_summary = file_writer.__init__, file_writer.add_summary

    @functools.wraps(begin)
    def hooked_begin(self: Any, *args: Any, **kwargs: Any) -> None:
        begin(self, *args, **kwargs)
        if follower := _Follower.current:
            follower.prefix(self)

    @functools.wraps(add_summary)
    def hooked_add(self: Any, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        add_summary(self, summary, global_step, walltime)
        if follower := _Follower.current:
            prefix = follower.prefix(self)
            for value in summary.value:
                try:
                    follower.add(prefix, value, global_step)
                except Exception as error:
                    follower.rows.run._recorder.reject(value.tag, error)

    file_writer.__init__, file_writer.add_summary = hooked_begin, hooked_add
