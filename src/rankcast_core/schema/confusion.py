"""What both sides know about a confusion matrix: its limit, and which axis of a prediction holds the classes."""

from rankcast_core.errors import InvalidRecord

CONFUSION = "confusion"
CLASSES = 4096
COUNTS = "counts"
"""The role of its `.npz` among the event's files, and the name of the matrix in that."""

Shape = tuple[int, ...]


def check_classes(count: int) -> int:
    if count > CLASSES:
        cure = "group the classes, or pass ignore_index if one id is only padding"
        raise InvalidRecord(f"it has {count:,} classes, past the limit of {CLASSES:,}; {cure}")
    return count


def class_axis(prediction: Shape, target: Shape, classes: int | None) -> int | None:
    """The prediction's axis of scores, or None if it has one value for each target. Axes of length 1 do not matter."""
    if _squeezed(prediction) == (wanted := _squeezed(target)):
        return None
    axes = [axis for axis in (1, len(prediction) - 1) if 0 <= axis < len(prediction)]
    if fitting := [axis for axis in axes if _squeezed(prediction[:axis] + prediction[axis + 1 :]) == wanted]:
        return next((axis for axis in fitting if prediction[axis] == classes), fitting[0])
    cure = "pass class ids of one shape, or scores N,C,... or N,...,C with ids N,..."
    raise InvalidRecord(f"its prediction has the shape {prediction} and its target {target}; {cure}")


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
