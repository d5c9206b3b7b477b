"""A grid of clips, as a GIF, or as an MP4 with a GIF beside it for TensorBoard."""

from __future__ import annotations

import io
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rankcast_daemon.render import gif, grid, samples
from rankcast_daemon.render.parts import Parts
from rankcast_daemon.render.result import File, Rendered

_BT601 = 6
"""The matrix that FFmpeg converts with. Unless it is stated, players assume another for large frames."""


def render(parts: Parts) -> Rendered:
    plan, found, failures = grid.gather(parts, partial(samples.read, video=True), video=True)
    canvas = grid.draw(plan, found, video=True)
    fps = plan.options.fps
    file, extras = File(".gif", gif.encode(canvas.pixels, fps)), {}
    if plan.options.format == "mp4":
        try:
            file, extras = File(".mp4", _mp4(canvas.pixels, fps)), {"gif": file}
        except ImportError:
            canvas.hints["mp4"] = "it is a GIF, because MP4 needs PyAV; install rankcast[mp4] where the daemon runs"
        except ValueError as error:
            canvas.hints["mp4"] = f"it is a GIF, because H.264 could not encode it ({error}); try a smaller scale"
    data = {**canvas.data, "frames": plan.frames, "fps": fps}
    return Rendered("video", data, file, extras, plan.options.path, canvas.hints, failures)


def _mp4(frames: NDArray[np.uint8], fps: float) -> bytes:
    """H.264 in the one pixel format that every browser plays, which needs even sides."""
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
