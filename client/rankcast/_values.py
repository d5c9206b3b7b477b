"""The cargo of the calls that are not pictures: histograms, text and audio."""

from __future__ import annotations

from typing import Any

import numpy as np

from rankcast._arrays import Array, Cargo, as_array, is_tensor
from rankcast_core import limits, pictures
from rankcast_core.errors import InvalidRecord


def histogram(values: Any, bins: Any, _share: int | None = None) -> Cargo:
    options = {} if bins is pictures.DEFAULT_BINS or bins is None else {"bins": pictures.check("bins", bins)}
    if not hasattr(values, "shape") and hasattr(values, "__iter__") and not isinstance(values, str | bytes | dict):
        values = list(values)
        if any(value is None or is_tensor(value) or isinstance(value, np.ndarray) for value in values[:1]):
            return options, {"values": [as_array(value) for value in values if value is not None]}
    return options, {"values": [as_array(values)]}


def text(value: Any) -> Cargo:
    if isinstance(value, list | tuple) and all(isinstance(line, str) for line in value):
        value = "\n\n".join(value)
    if not isinstance(value, str):
        raise InvalidRecord(f"the text is a {type(value).__name__}; pass a str as the second argument")
    if len(value) > limits.TEXT_BYTES or len(content := value.encode(errors="backslashreplace")) > limits.TEXT_BYTES:
        raise InvalidRecord("the text is past the limit of 16 MiB; log a part of it")
    return {}, {"text": [Array(np.frombuffer(content, np.uint8), "uint8")]}


def audio(waveform: Any, sample_rate: Any, path: Any) -> Cargo:
    """Each array of `clips` is channels by samples."""
    options = {"sample_rate": pictures.check("sample_rate", sample_rate)}
    if path is not None:
        options["path"] = pictures.check("path", path)
    is_list = isinstance(waveform, list | tuple) and all(getattr(item, "ndim", 0) for item in waveform)
    clips = [clip for item in (waveform if is_list else [waveform]) for clip in _clips(as_array(item))]
    if not clips:
        raise InvalidRecord("the waveform is empty; log it only when it has samples")
    return options, {"clips": clips}


def _clips(array: Array) -> list[Array]:
    shape = array.shape
    if 0 in shape:
        return []
    if len(shape) == 1:
        return [array[None]]
    if len(shape) == 2 and shape[0] <= 2:
        return [array]
    if len(shape) == 2 and shape[1] <= 2:
        return [Array(array.data.swapaxes(0, 1), array.dtype)]
    if (len(shape) == 2 and shape[0] < shape[1]) or (len(shape) == 3 and min(shape[1:]) <= 2):
        if shape[0] > pictures.AUDIO_CLIPS:
            raise InvalidRecord(f"it is {shape[0]} clips, past the limit of {pictures.AUDIO_CLIPS}; log a part of it")
        return [clip for index in range(shape[0]) for clip in _clips(array[index])]
    raise InvalidRecord(f"its shape is {shape}; pass S samples, C,S with one or two channels, or a batch N,S or N,C,S")
