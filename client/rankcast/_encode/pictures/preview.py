"""A loader's first batches, and their labels as captions."""

import copy
import itertools
from collections.abc import Generator, Iterable, Mapping
from typing import Any

from rankcast._encode.later import later
from rankcast._encode.pictures.marks import as_text, names_by_id, plain
from rankcast._process import preserve_rng
from rankcast_core.errors import InvalidRecord


def first_batches(
    loader: Any, batches: Any, input_key: Any, target_key: Any, class_names: Any
) -> Generator[tuple[Any, Any], None, None]:
    """Each batch's inputs and captions. The random state is restored when this is exhausted or closed."""
    if not hasattr(batches, "__index__") or batches < 1:
        raise InvalidRecord(f"batches={batches!r:.60} is not valid; pass a whole number, 1 or more")
    if not isinstance(loader, Iterable) or isinstance(loader, str | Mapping):
        raise InvalidRecord(f"the loader is a {type(loader).__name__}; pass one DataLoader, or an iterable of batches")
    names = {} if class_names is None else names_by_id(class_names)
    if getattr(loader, "persistent_workers", False):
        loader = copy.copy(loader)  # its one iterator may be in the middle of an epoch
        loader._iterator = None
    samplers = getattr(loader, "sampler", None), getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    found = False
    with preserve_rng.preserved(getattr(owner, "generator", None) for owner in (loader, *samplers)):
        for batch in itertools.islice(loader, batches):
            found = True
            yield _inputs(batch, input_key), _captions(_targets(batch, target_key), names)
    if not found:
        raise InvalidRecord("the loader gave no batch; check its dataset, and drop_last")


def _inputs(batch: Any, key: Any) -> Any:
    if hasattr(batch, "shape") and not callable(key):
        return batch
    try:
        return _pick(batch, key)
    except (LookupError, TypeError, AttributeError) as error:
        has = f"the keys {list(batch)}" if isinstance(batch, Mapping) else f"the type {type(batch).__name__}"
        raise InvalidRecord(f"input_key={key!r} is not in a batch, which has {has}; set input_key") from error


def _targets(batch: Any, key: Any) -> Any:
    """A batch that lacks the default `target_key` has no targets, which is no error."""
    if key is None or (hasattr(batch, "shape") and not callable(key)):
        return None
    try:
        return _pick(batch, key)
    except (LookupError, TypeError, AttributeError) as error:
        if key == 1:
            return None
        raise InvalidRecord(f"target_key={key!r} is not in a batch; set target_key, or show_labels=False") from error


def _pick(batch: Any, key: Any) -> Any:
    if callable(key):
        return key(batch)
    return getattr(batch, key) if isinstance(key, str) and not isinstance(batch, Mapping) else batch[key]


def _captions(targets: Any, names: dict[Any, str]) -> Any:
    """Targets that are not labels, such as masks or detections, give no captions."""
    if isinstance(targets, int | float):
        raise InvalidRecord("a batch's target is one number, as a sample's is; pass the DataLoader, not its dataset")
    if targets is None or isinstance(targets, Mapping) or getattr(targets, "ndim", 1) not in (1, 2):
        return None
    if any(isinstance(target, Mapping) or getattr(target, "ndim", 0) > 1 for target in targets[:1]):
        return None
    return later(lambda labels: [_caption(plain(label), names) for label in plain(labels)], targets)


def _caption(target: Any, names: dict[Any, str]) -> str:
    if not isinstance(target, list | tuple):
        target = [target]
    elif len(target) > 1 and all(flag in (0, 1) for flag in target):  # one-hot, or several labels
        target = [number for number, flag in enumerate(target) if flag]
    return as_text([names.get(label, label) if isinstance(label, int | float) else label for label in target[:100]])
