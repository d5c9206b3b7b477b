"""Clips as one 16-bit WAV, in rank order with a pause between them."""

import io
import wave
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import pictures
from rankcast_daemon.render.draw import value_range
from rankcast_daemon.render.parts import Parts, read_each
from rankcast_daemon.render.result import File, Rendered

_PAUSE_SECONDS = 0.25
_MOST_FRAMES = limits.RECORD_BYTES // 4
_CHUNK = 1 << 18
_FULL_SCALE = {"uint8": 2**7, "int8": 2**7, "uint16": 2**15, "int32": 2**31, "uint32": 2**31}
"""Other integers are read as signed 16-bit."""


def render(parts: Parts) -> Rendered:
    rate, frames, path = 0, 0, None

    def read(parcel: Parcel) -> list[NDArray[Any]]:
        nonlocal rate, frames, path
        own, clips = pictures.check("sample_rate", parcel.options["sample_rate"]), parcel.arrays["clips"]
        name = pictures.Options.read(parcel.options).path
        if not clips or not all(clip.ndim == 2 and len(clip) <= 2 and clip.size for clip in clips):
            raise ValueError("clips are not channels by samples")
        if rate not in (0, own):
            raise InvalidRecord(f"its sample_rate is {own} and an earlier rank's is {rate}; use one for each key")
        longer = frames + sum(clip.shape[1] + int(own * _PAUSE_SECONDS) for clip in clips)
        if longer > _MOST_FRAMES:
            raise InvalidRecord(f"it would be past the limit of {_MOST_FRAMES} samples; log a part of it")
        rate, frames, path = own, longer, path or name
        return clips

    groups, failures = read_each(parts, read)
    clips = [clip for group in groups for clip in group]
    pause, channels = int(rate * _PAUSE_SECONDS), max(map(len, clips))
    sound = np.zeros((frames - pause, channels), "<i2")
    hints: dict[str, str] = {}
    start = 0
    for clip in clips:
        _convert(clip, sound[start : start + clip.shape[1]], hints)
        start += clip.shape[1] + pause
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((channels, 2, rate, len(sound), "NONE", ""))
        file.writeframes(sound.data)
    data = {"sample_rate": rate, "channels": channels, "frames": len(sound)}
    return Rendered("audio", data, File(".wav", buffer.getvalue()), path=path, hints=hints, failures=failures)


def _convert(clip: NDArray[Any], target: NDArray[Any], hints: dict[str, str]) -> None:
    full = 1 if clip.dtype.kind in "fb" else _FULL_SCALE.get(clip.dtype.name, 2**15)
    silence = full if clip.dtype.name in ("uint8", "uint16", "uint32") else 0
    clipped = missing = 0
    for start in range(0, clip.shape[1], _CHUNK):
        level = (clip[:, start : start + _CHUNK].T.astype(np.float64) - silence) / full
        clipped += int(np.count_nonzero(np.abs(level) > 1.001))
        missing += int(np.count_nonzero(np.isnan(level)))
        target[start : start + _CHUNK] = np.rint(np.nan_to_num(level) * 2**15).clip(-(2**15), 2**15 - 1)
    if missing:
        hints["nan"] = f"{missing} of its samples are NaN and play as silence; the model may have diverged"
    if clipped > clip.size / 100:
        low, high = value_range.finite_range(clip)
        hints["clipped"] = f"its samples run from {low:.4g} to {high:.4g} and are clipped; pass floats in -1 to 1"
