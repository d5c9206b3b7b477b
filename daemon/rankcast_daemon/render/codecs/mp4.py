"""MP4s, in H.264 with the one pixel format that every browser plays."""

import io
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

_BT601 = 6
"""The matrix that FFmpeg converts with. Unless it is stated, players assume another for large frames."""


def encode(frames: NDArray[np.uint8], fps: float) -> bytes:
    """`frames` are T,H,W,3. Odd sides are padded, as the format needs even ones. Raises `ImportError` without PyAV."""
    import av

    padding = (0, frames.shape[1] % 2), (0, frames.shape[2] % 2), (0, 0)
    buffer = io.BytesIO()
    try:
        with av.open(buffer, "w", format="mp4") as container:
            rate = Fraction(fps).limit_denominator(1001)
            stream = container.add_stream("h264", rate, options={"preset": "veryfast", "crf": "20"})
            stream.height, stream.width = frames.shape[1] + padding[0][1], frames.shape[2] + padding[1][1]
            stream.pix_fmt = "yuv420p"
            stream.codec_context.thread_count = 1
            stream.codec_context.colorspace = _BT601
            for pixels in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.pad(pixels, padding, "edge"), "rgb24")))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise ValueError(str(error)) from error
    return buffer.getvalue()
