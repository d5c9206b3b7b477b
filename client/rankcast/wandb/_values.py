"""What each value of a `log` call becomes."""

import json
import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from rankcast._api.run import Run
from rankcast._api.types import Ranks
from rankcast._encode.arrays import is_on_device, is_tensor, plain_tensor
from rankcast._encode.pictures.images import is_pil
from rankcast._encode.scalars import number
from rankcast._encode.sharded import is_dtensor
from rankcast.wandb import _config
from rankcast.wandb._media import Histogram, Media, Text
from rankcast.wandb._pictures import Image, Images, is_figure
from rankcast.wandb._table import Table, is_data_frame
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord

_LONGEST_LIST = 32
"""wandb makes a histogram of a longer array, with this many bins."""

Others = dict[str, tuple[Media, Any]]
"""By key, what is no number, and what stands for it in the summary, if anything does."""


def sort_out(data: Mapping[str, Any], run: Run) -> tuple[dict[str, Any], Others]:
    """The numbers and the rest, with nested keys as `outer.inner`. A bad value costs only itself."""
    found: dict[str, Any] = {}
    others: Others = {}

    def add(key: str, value: Any, depth: int) -> None:
        if depth > limits.NESTING:
            raise InvalidRecord(f"it is nested past the limit of {limits.NESTING}, or contains itself; flatten it")
        if isinstance(value, Mapping):
            for name, item in value.items():
                add(f"{key}.{name}", item, depth + 1)
            return
        value = _unwrapped(value)
        if isinstance(value, Media):
            others[key] = value.snapshot(), None
        elif isinstance(value, str):
            others[key] = Text(value), value
        elif not isinstance(value, list):
            found.update({} if value is None else {key: value})
        elif value and all(isinstance(item, Image) for item in value):
            others[key] = Images(value), None
        elif (len(value) <= _LONGEST_LIST and all(map(_is_number, value))) or any(isinstance(v, Media) for v in value):
            for index, item in enumerate(value):
                add(f"{key}_{index}", item, depth + 1)
        else:
            others[key] = Text(json.dumps(plain := _config.plain(value), ensure_ascii=False, default=str)), plain

    for key, value in data.items():
        try:
            add(key, value, 0)
        except Exception as error:
            run._recorder.reject(key, error)
    return found, others


def send(run: Run, key: str, media: Media, step: int, ranks: Ranks) -> None:
    try:
        media.send(run, key, step, ranks)
    except Exception as error:
        if run._recorder.strict and isinstance(error, InvalidRecord):
            raise
        run._recorder.reject(key, error)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_) or getattr(value, "shape", None) in ((), (1,))


def _unwrapped(value: Any) -> Any:
    """None, a number, a text, a list or a `Media`. A number on a GPU stays there, since to read it would wait."""
    if value is None or isinstance(value, int | float | str | Media):
        return value
    if is_tensor(value) and (is_on_device(value) or is_dtensor(value)) and value.numel() <= _LONGEST_LIST:
        copy = value.detach().clone()
        return copy.reshape(()) if copy.numel() == 1 else list(copy.flatten())
    if is_data_frame(value):
        return Table(dataframe=value)
    if is_pil(value) or is_figure(value):
        return Image(value)
    if hasattr(value, "shape") and hasattr(value, "tolist"):
        value = plain_tensor(value) if is_tensor(value) else value
        if (size := math.prod(value.shape)) > _LONGEST_LIST:
            return Histogram(value, num_bins=_LONGEST_LIST)
        return _unwrapped(value.item() if size == 1 else value.tolist())
    if isinstance(value, list | tuple | set | range):
        return list(value)
    if hasattr(value, "__float__"):
        return number(value)
    if isinstance(value, getattr(sys.modules.get("plotly.basedatatypes"), "BaseFigure", ())):
        raise InvalidRecord("it is a Plotly figure; log a matplotlib figure, or the numbers as a wandb.Table")
    if type(value).__module__ not in ("datetime", "pathlib", "pathlib._local") and not isinstance(value, bytes):
        raise InvalidRecord(f"it is a {type(value).__name__}; log a number, a text or one of wandb's data types")
    return _config.plain(value)
