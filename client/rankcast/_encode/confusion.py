"""The payload of `confusion`: the arrays `prediction` and `target`, which the daemon counts.

With the option `scored`, the prediction was scores for that many classes, and has been reduced to its best ones.
"""

import math
from typing import Any

from rankcast._encode import checks
from rankcast._encode.arrays import Array, Payload, as_array, is_tensor, plain_tensor
from rankcast._encode.later import later
from rankcast._encode.pictures.marks import names_by_id
from rankcast._encode.pictures.segmentation import best_class
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import confusion, pictures

_COPIED_SCORES = 16 << 20
"""Up to this many CPU scores are copied whole, which is quicker than an argmax. More would crowd the ring."""


def encode_confusion(prediction: Any, target: Any, class_names: Any, **given: Any) -> Payload:
    """`given` are `num_classes`, `ignore_index` and `threshold`."""
    options = checks.options(**given)
    if class_names is not None:
        options["class_names"] = later(_names, class_names, options.get("ignore_index"))
    if type(classes := options.get("num_classes")) is int:
        confusion.check_classes(classes)
    elif classes is None and type(names := options.get("class_names")) is list:
        classes = len(names)
    predicted, true = _array("prediction", prediction), _array("target", target)
    if 0 in predicted.shape and 0 in true.shape:
        return Payload(options, {"prediction": [], "target": []})  # so that the sum does not wait for this rank
    if (axis := confusion.class_axis(predicted.shape, true.shape, classes)) is not None:
        confusion.check_classes(scored := predicted.shape[axis])
        is_large = predicted.on_device or math.prod(predicted.shape) > _COPIED_SCORES
        if is_large and "float" in predicted.dtype:
            if is_tensor(prediction):
                predicted, options["scored"] = as_array(best_class(plain_tensor(prediction).movedim(axis, 0))), scored
            elif predicted.dtype != "bfloat16" and not predicted.on_device:
                scores = predicted.data.transpose(axis, *(it for it in range(len(predicted.shape)) if it != axis))
                predicted, options["scored"] = as_array(pictures.best_class(scores)), scored
    return Payload(options, {"prediction": [predicted], "target": [true]})


def _array(role: str, value: Any) -> Array:
    try:
        return as_array(value)
    except InvalidRecord as error:
        raise InvalidRecord(f"its {role} is not class ids or scores: {error}") from None


def _names(class_names: Any, ignore_index: int | None) -> list[tuple[int, str]]:
    if isinstance(class_names, list | tuple):
        confusion.check_classes(len(class_names))
        if all(type(name) is str for name in class_names):  # the usual case, for a thousand names in every batch
            return list(enumerate(class_names))
    names = [(number, name) for number, name in names_by_id(class_names).items() if number >= 0]
    confusion.check_classes(max((number + 1 for number, _ in names if number != ignore_index), default=0))
    return names
