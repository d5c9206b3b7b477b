"""A grid of clips, as a GIF, or as an MP4 with a GIF beside it for TensorBoard."""

from rankcast_core.protocol import clip_files
from rankcast_core.protocol.parcel import Parcel
from rankcast_daemon.render.codecs import gif, mp4
from rankcast_daemon.render.draw import grid, places, samples
from rankcast_daemon.render.parts import Parts
from rankcast_daemon.render.result import File, Rendered


def render(parts: Parts) -> Rendered:
    plan, found, failures = grid.gather(parts, lambda parcel: samples.read(_decoded(parcel), video=True), video=True)
    canvas = grid.draw(plan, found, video=True)
    fps = plan.options.fps
    file, extras = File(".gif", gif.encode(canvas.pixels, fps)), {}
    if plan.options.format == "mp4":
        try:
            file, extras = File(".mp4", mp4.encode(canvas.pixels, fps)), {"gif": file}
        except ImportError:
            canvas.hints["mp4"] = "it is a GIF, because MP4 needs PyAV; install rankcast[mp4] where the daemon runs"
        except ValueError as error:
            canvas.hints["mp4"] = f"it is a GIF, because H.264 could not encode it ({error}); try a smaller scale"
    data = {**canvas.data, "frames": plan.frames, "fps": fps} | places.of_ranks(parts, canvas.tiles(found))
    return Rendered("video", data, file, extras, plan.options.path, canvas.hints, failures)


def _decoded(parcel: Parcel) -> Parcel:
    if clip_files.FILE not in parcel.arrays:
        return parcel
    frames, rate = clip_files.decode(parcel.arrays[clip_files.FILE][0].tobytes())
    return Parcel({**parcel.options, "layouts": ["TCHW"]} | ({"fps": rate} if rate else {}), {"batch": [frames]})
