"""The parts' samples counted by target and prediction: a picture, and the counts as an `.npz`.

A late part is added to the `.npz` of the point that was written before it, so every picture is of the whole sum.
"""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import confusion, pictures
from rankcast_core.schema.confusion import CONFUSION, COUNTS
from rankcast_daemon.render.codecs import png
from rankcast_daemon.render.draw import fonts, marks, matrix
from rankcast_daemon.render.parts import Parts, read_each, read_ranked
from rankcast_daemon.render.result import File, Rendered

_FLOAT_TARGET = "its target has fractions or NaN; pass class ids, or one-hot in the shape of the scores"


class _Part(NamedTuple):
    """Both arrays are flat. A float prediction is either class ids or binary scores."""

    prediction: NDArray[Any]
    target: NDArray[Any]
    options: pictures.Options
    names: dict[int, str]
    classes: int
    """As many as its options, names or scores speak of, or 0."""


@dataclass
class _Sum:
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros((0, 0), np.int64))
    """A row for each target, and a column for each prediction."""
    names: dict[int, str] = field(default_factory=dict)
    ranks: set[int] = field(default_factory=set)
    left_out: int = 0
    """Samples whose prediction is NaN, or that have an id outside the classes."""
    are_logits: bool = False
    lacks_earlier: bool = False


def render(parts: Parts, _step: int = 0, earlier: Mapping[str, Path] | None = None) -> Rendered:
    total, hints = _load(earlier[COUNTS]) if earlier else _Sum(), dict[str, str]()

    def look(parcel: Parcel) -> None:
        """Probabilities and logits are told apart on all parts, as a small batch of logits may lie in 0 to 1."""
        for scores, target in zip(parcel.arrays["prediction"], parcel.arrays["target"], strict=True):
            may_be = not total.are_logits and scores.dtype.kind == "f" and scores.size == target.size
            if may_be and _is_binary(part := _read(parcel)):
                total.are_logits = bool(((part.prediction < 0) | (part.prediction > 1)).any())

    def count(rank: int, parcel: Parcel) -> None:
        _add(total, _read(parcel), hints)
        total.ranks.add(rank)

    read_each(parts, look)
    _, failures = read_ranked(parts, count)
    if not len(total.counts):
        raise ValueError("every batch is empty or ignored; log it only when it has a sample, or pass num_classes")
    names = [total.names.get(number, str(number)) for number in range(len(total.counts))]
    pixels = matrix.draw(total.counts, names, _headlines(total))
    data = {"width": pixels.shape[1], "height": pixels.shape[0], "ranks": len(total.ranks)}
    data |= {"classes": len(names), "samples": int(total.counts.sum()), "left_out": total.left_out}
    extras = {COUNTS: File(".npz", _saved(total, names))}
    return Rendered(
        CONFUSION, data, File(".png", png.encode(pixels)), extras, None, hints | fonts.hints(names), failures
    )


def _read(parcel: Parcel) -> _Part:
    options = pictures.Options.read(parcel.options)
    names = marks.class_names(parcel)
    # A name for the ignored id makes no class, unless it follows on from the others.
    last = max((number for number in names if number != options.ignore_index or number < len(names)), default=-1)
    classes, scored = options.num_classes or last + 1, int(parcel.options.get("scored", 0))
    (prediction,), (target,) = (parcel.arrays[role] or [np.zeros(0, int)] for role in ("prediction", "target"))
    if (axis := confusion.class_axis(prediction.shape, target.shape, classes)) is None:
        axis = _one_hot_axis(prediction, target, classes)
        target = target if axis is None else target.argmax(axis)
    if axis is not None:
        scored, best = prediction.shape[axis], prediction.max(axis)
        prediction = np.where(best != best, pictures.NAN_CLASS, prediction.argmax(axis))
    prediction, target = prediction.ravel(), target.ravel()
    if target.dtype.kind == "f" and not _is_whole(target):
        raise InvalidRecord(_FLOAT_TARGET)
    kept = target >= 0 if options.ignore_index is None else (target >= 0) & (_wide(target) != options.ignore_index)
    if not kept.all():
        prediction, target = prediction[kept], target[kept]
    return _Part(
        prediction, target, options, names, confusion.check_classes(options.num_classes or max(classes, scored))
    )


def _wide(ids: NDArray[Any]) -> NDArray[np.int64]:
    """NaN becomes negative, and what would not fit stays past every limit."""
    if ids.dtype.kind == "f" or ids.dtype == np.uint64:
        return np.nan_to_num(ids.astype(np.float64), nan=-1).clip(-1, 2**53).astype(np.int64)
    return ids.astype(np.int64, copy=False)


def _is_whole(values: NDArray[Any]) -> bool:
    return bool((values == np.rint(values)).all())


def _one_hot_axis(prediction: NDArray[Any], target: NDArray[Any], classes: int) -> int | None:
    """For arrays of one shape: the axis along which the target sums to 1, if the prediction can be scores."""
    if prediction.shape != target.shape or target.ndim < 2 or target.max() > 1:
        return None
    for axis in (1, target.ndim - 1):
        length = target.shape[axis]
        may_be = length > 1 and (classes in (0, length) if prediction.dtype.kind == "f" else classes == length > 2)
        if may_be and np.allclose(target.sum(axis, dtype=np.float32), 1, atol=0.02):
            return axis
    return None


def _is_binary(part: _Part) -> bool:
    """Whole floats that are not negative are class ids, unless the options say that there are two classes."""
    values = part.prediction
    if values.dtype.kind != "f":
        return False
    if part.options.threshold is not None or part.classes == 2:
        return True
    known = values[~np.isnan(values)]
    is_among_two = part.classes < 2 and part.target.max(initial=0) <= 1
    return not _is_whole(known) or (is_among_two and bool((known < 0).any()))


def _add(total: _Sum, part: _Part, hints: dict[str, str]) -> None:
    target, options = _wide(part.target), part.options
    if _is_binary(part):
        if part.classes > 2 or (not options.num_classes and target.max(initial=0) > 1):
            raise InvalidRecord(
                "its prediction has one score for each target, but there are more than two classes; "
                "pass class ids, or scores N,C with class ids N"
            )
        threshold = options.threshold if options.threshold is not None else 0 if total.are_logits else 0.5
        prediction = np.where(np.isnan(part.prediction), -1, part.prediction.astype(np.float64) > threshold)
        part = part._replace(classes=2)
    else:
        prediction = _wide(part.prediction)
    highest = int(max(target.max(initial=-1), prediction.max(initial=-1)))
    classes = confusion.check_classes(options.num_classes or max(part.classes, highest + 1))
    if 0 < part.classes <= highest:
        effect = "its samples are left out" if options.num_classes else "the matrix has grown"
        hints["classes"] = (
            f"it has the id {highest} among {part.classes} classes, so {effect}; is that the ignore_index?"
        )
    if (prediction < 0).any():
        hints["negative"] = "some of its predictions are NaN or negative, and are left out; check the model's output"
    inside = (prediction >= 0) & (prediction < classes) & (target < classes)
    if classes > len(total.counts):
        total.counts = np.pad(total.counts, (0, classes - len(total.counts)))
    size = len(total.counts)
    cells = (target * size + prediction)[inside]
    if cells.size < size * size // 16:
        np.add.at(total.counts, np.divmod(cells, size), 1)
    else:
        total.counts += np.bincount(cells, minlength=size * size).reshape(size, size)
    total.left_out += target.size - cells.size
    total.names = part.names | total.names


def _headlines(total: _Sum) -> list[str]:
    samples = int(total.counts.sum())
    first = f"{samples:,} sample{'s' * (samples != 1)}"
    first += f" from {len(total.ranks)} ranks" if len(total.ranks) > 1 else ""
    first += f", {np.trace(total.counts) / samples:.2%} correct" if samples else ""
    lines = [first]
    if total.left_out:
        lines.append(f"{total.left_out:,} more left out: NaN, or no such class")
    if total.lacks_earlier:
        lines.append("Only a late part: the earlier counts cannot be read")
    return lines


def _saved(total: _Sum, names: list[str]) -> bytes:
    arrays = vars(total) | {"class_names": names, "ranks": sorted(total.ranks)}
    del arrays["names"]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()


def _load(path: Path) -> _Sum:
    try:
        with np.load(path) as file:
            counts, names = file[COUNTS].astype(np.int64), file["class_names"].tolist()
            if counts.shape != (confusion.check_classes(len(names)),) * 2:
                raise ValueError("the counts do not fit the names")
            named = {number: str(name) for number, name in enumerate(names) if name != str(number)}
            flags = bool(file["are_logits"]), bool(file["lacks_earlier"])
            return _Sum(counts, named, set(file["ranks"].tolist()), int(file["left_out"]), *flags)
    except Exception:  # numpy, zipfile and zlib each have their own errors for a damaged file
        return _Sum(lacks_earlier=True)
