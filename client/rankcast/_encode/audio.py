"""The payload of `audio`: the arrays `clips`, each of them channels by samples."""

from typing import Any

from rankcast._encode import checks
from rankcast._encode.arrays import Array, Payload, as_array
from rankcast._encode.later import later
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures


def encode_audio(waveform: Any, sample_rate: Any, path: Any) -> Payload:
    options = {"sample_rate": later(pictures.check, "sample_rate", sample_rate)} | checks.options(path=path)
    is_list = isinstance(waveform, list | tuple) and all(getattr(item, "ndim", 0) for item in waveform)
    clips = [clip for item in (waveform if is_list else [waveform]) for clip in _clips(as_array(item))]
    if not clips:
        raise InvalidRecord("the waveform is empty; log it only when it has samples")
    return Payload(options, {"clips": clips})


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
