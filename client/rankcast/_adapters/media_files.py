"""Clips and sounds that a framework names by their files, as arrays. They are decoded on the calling thread."""

import os
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol import clip_files


def read_video(path: str | os.PathLike[str]) -> tuple[NDArray[np.uint8], float | None]:
    """T,C,H,W, and the frames per second if the file says."""
    return clip_files.decode(Path(path).read_bytes())


def read_audio(path: str | os.PathLike[str]) -> tuple[NDArray[Any], int]:
    """Channels by samples, and the sample rate."""
    try:
        with wave.open(os.fspath(path)) as file:
            channels, width, rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
            content = np.frombuffer(file.readframes(file.getnframes()), np.uint8).reshape(-1, width)
    except (wave.Error, EOFError) as error:
        raise InvalidRecord(f"{os.fspath(path)!r} is not a PCM WAV ({error}); pass its samples as an array") from None
    samples = content if width == 1 else np.ascontiguousarray(content[:, -2:]).view("<i2")  # the top 16 bits
    return samples.reshape(-1, channels).T, rate
