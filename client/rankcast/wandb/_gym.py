"""`monitor_gym`: the videos that Gymnasium, Gym or Stable-Baselines3 records are logged as `videos`."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from rankcast._process.warn import warn
from rankcast.wandb import _current
from rankcast.wandb._pictures import Video

_LIBRARIES = ["gymnasium", "gym"]


def monitor() -> None:
    # Stable-Baselines3's recorder used Gymnasium's until that reached 1.0, and has written its own files since.
    recorder = getattr(sys.modules.get("stable_baselines3.common.vec_env"), "VecVideoRecorder", None)
    if recorder and hasattr(recorder, "_stop_recording"):
        _log_after(recorder, "_stop_recording", lambda it: it.video_path)
    # Both may be installed. The other one is imported only if the script has yet to choose, since Gym's import is loud.
    libraries = [name for name in _LIBRARIES if sys.modules.get(name)] or _LIBRARIES
    if not any(list(map(_follow, libraries))):
        warn("monitor_gym finds no video recorder of Gymnasium or Gym, so no videos are logged.")


def _follow(library: str) -> bool:
    """False if it has no recorder."""
    with contextlib.suppress(ImportError, AttributeError):
        recorder = importlib.import_module(f"{library}.wrappers.monitoring.video_recorder").VideoRecorder
        _log_after(recorder, "close", lambda it: it.path if it.enabled else "")
        return True
    with contextlib.suppress(ImportError, AttributeError):  # since Gymnasium 1.0
        recorder = importlib.import_module(f"{library}.wrappers").RecordVideo
        _log_after(recorder, "stop_recording", lambda it: os.path.join(it.video_folder, f"{it._video_name}.mp4"))
        return True
    return False


def _log_after(recorder: type, method: str, path_of: Callable[[Any], str]) -> None:
    original = getattr(recorder, method)

    @functools.wraps(original)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        path = ""
        with contextlib.suppress(AttributeError):
            path = path_of(self)
        result = original(self, *args, **kwargs)
        # A recorder is closed again when it is freed.
        if (run := _current.get()) and os.path.isfile(path) and vars(self).get("_rankcast_logged") != path:
            self._rankcast_logged = path
            run.log({"videos": Video(path)})
        return result

    if not hasattr(original, "_rankcast"):
        vars(call)["_rankcast"] = True
        setattr(recorder, method, call)
