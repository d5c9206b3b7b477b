"""A video file's bytes as frames. A `video` parcel may hold them, as the array `file`, in place of its `batch`."""

import io
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures

FILE = "file"
_CONTAINERS = "mov,mp4,matroska,webm,ogg,avi"
"""Others, such as playlists, may name further files or addresses to open."""


def decode(content: bytes) -> tuple[NDArray[np.uint8], float | None]:
    """T,C,H,W, and the frames per second if the file says. Raises `InvalidRecord`."""
    try:
        return _of_pillow(content) or _of_av(content)
    except InvalidRecord:
        raise
    except ImportError:
        raise InvalidRecord("the file is not a GIF; pip install 'rankcast[mp4]', or pass frames") from None
    except Exception as error:  # decoders raise errors of every kind
        raise InvalidRecord(f"the file is no readable video ({error!r:.120}); pass a GIF, an MP4 or frames") from None


def _of_pillow(content: bytes) -> tuple[NDArray[np.uint8], float | None] | None:
    from PIL import Image, ImageSequence, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(content), formats=("GIF", "PNG", "WEBP")) as image:
            milliseconds = image.info.get("duration")
            frames = _stacked(np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(image))
    except UnidentifiedImageError:
        return None
    return frames, 1000 / milliseconds if milliseconds else None


def _of_av(content: bytes) -> tuple[NDArray[np.uint8], float | None]:
    import av

    with av.open(io.BytesIO(content), "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        rate = container.streams.video[0].average_rate
        frames = _stacked(frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
    return frames, float(rate) if rate else None


def _stacked(frames: Iterable[NDArray[np.generic]]) -> NDArray[np.uint8]:
    kept = []
    for frame in frames:
        kept.append(frame)
        pictures.check_extent(frame.shape[0], frame.shape[1], 1, len(kept))
    return np.stack(kept).astype(np.uint8, copy=False).transpose(0, 3, 1, 2)
