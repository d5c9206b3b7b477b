"""One rank's kept batch, as an `.npz` of its exact values and a PNG of those that look like pictures."""

import io
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel
from rankcast_core.runfolder import layout
from rankcast_core.runfolder.kept import KEPT
from rankcast_daemon.render.kinds import images
from rankcast_daemon.render.parts import Parts, printable, read_each
from rankcast_daemon.render.result import File, Rendered

_CHANNELS = (1, 3, 4)
_LEAST_SIDE, _MOST_SAMPLES = 4, 64
_DRAWN_SIDES = 96, 384
"""A picture's longer side is scaled into this range."""

Arrays = dict[str, NDArray[Any]]


def render(parts: Parts) -> Rendered:
    (arrays,), _ = read_each(parts, _read)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # `np.savez` would take some names for its own options
        for name, array in arrays.items():
            is_plain = not {"", ".", ".."} & set(name.split("/")) and not {"\0", "\\"} & set(name) and len(name) < 1000
            with archive.open(f"{name if is_plain else layout.safe_name(name)}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
    extras, hints = {}, {}
    try:
        if picture := _draw(arrays):
            extras["picture"] = picture
    except Exception as error:  # the values matter more
        hints["picture"] = f"a kept batch is stored, but could not be drawn ({error!r:.200})."
    return Rendered(KEPT, {"rank": parts[0][0]}, File(".npz", content.getvalue()), extras, hints=hints)


def _read(parcel: Parcel) -> Arrays:
    arrays = {printable(name, limits.TEXT_BYTES): array for name, (array,) in parcel.arrays.items()}
    for name in parcel.options["complex"]:
        pairs = np.ascontiguousarray(arrays[name], np.result_type(arrays[name], np.float32))
        arrays[name] = pairs.view(f"c{2 * pairs.itemsize}")[..., 0]
    for name, texts in parcel.options["texts"].items():
        if isinstance(texts, list) and 4 * len(texts) * max(map(len, texts)) > limits.RECORD_BYTES:
            raise InvalidRecord(f"its texts {name!r:.80} would take more than 2 GiB as one array; keep fewer")
        arrays[printable(name, limits.TEXT_BYTES)] = np.array(texts, np.str_)
    return arrays


def _draw(arrays: Arrays) -> File | None:
    numbers = {name: array for name, array in arrays.items() if array.dtype.kind in "biuf" and array.size}
    batches = {name: batch for name, array in numbers.items() if (batch := _as_pictures(array)) is not None}
    sizes = {batch.shape[:3] for batch in batches.values()}
    batches |= {name: array[..., None] for name, array in numbers.items() if array.shape in sizes}  # their masks
    samples = [(name, index, sample) for name, batch in batches.items() for index, sample in enumerate(batch)]
    if not samples:
        return None
    # Where there are too many, those that are not finite come first, and then each array's first.
    by_interest = sorted(range(len(samples)), key=lambda at: (bool(np.isfinite(samples[at][2]).all()), samples[at][1]))
    shown = [samples[at] for at in sorted(by_interest[:_MOST_SAMPLES])]
    side = max(max(sample.shape[:2]) for *_, sample in shown)
    options = {
        "layouts": ["HWC"] * len(shown),
        "captions": [f"{name}[{index}]" if len(batches[name]) > 1 else name for name, index, _ in shown],
        "value_range": "image",
        "scale": min(-(-_DRAWN_SIDES[0] // side), _DRAWN_SIDES[1] / side),
    }
    return images.render([(0, Parcel(options, {"batch": [sample[..., :3] for *_, sample in shown]}))]).file


def _as_pictures(array: NDArray[Any]) -> NDArray[Any] | None:
    """N,H,W,C, if it has an axis of 1, 3 or 4 channels beside two that are long enough."""
    batch = array[None] if array.ndim == 3 else array
    for candidate in (batch.transpose(0, 2, 3, 1), batch) if batch.ndim == 4 else ():
        if candidate.shape[3] in _CHANNELS and min(candidate.shape[1:3]) >= _LEAST_SIDE:
            return candidate
    return None
