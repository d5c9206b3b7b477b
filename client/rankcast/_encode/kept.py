"""The payload of `keep`: a batch of any nesting, as arrays by name.

Names are joined with "/", and a lone value is "value". The option `texts` has the strings by name, and `complex` lists
the arrays whose last axis holds a real and an imaginary part.
"""

import dataclasses
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from rankcast._encode import checks
from rankcast._encode.arrays import Payload, as_array, is_tensor
from rankcast._encode.row_cache import NUMBERS
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord

_TEXT = (str, bytes, os.PathLike)


class FlatBatch:
    """The good items of one batch, and what was wrong with the others. Raises `InvalidRecord` for one past a limit."""

    def __init__(self, value: Any) -> None:
        self.payload = Payload({"texts": {}, "complex": []}, {})
        self.errors: list[InvalidRecord] = []
        self._left = limits.KEPT_ITEMS
        self._add("", value, 0)
        if not (self.payload.arrays or self.payload.options["texts"]):
            raise self.errors[0] if self.errors else InvalidRecord("it is empty; pass tensors, or a mapping of them")

    def _add(self, name: str, value: Any, depth: int) -> None:
        self._left -= 1
        if self._left < 0:
            raise InvalidRecord(f"it has more than {limits.KEPT_ITEMS} items; stack them into tensors")
        if depth > limits.NESTING:
            raise InvalidRecord(f"it is nested past the limit of {limits.NESTING}, or contains itself; flatten it")
        if (items := _items(value)) is not None:
            for part, item in items:
                self._add(f"{name}/{part}" if depth else str(part), item, depth + 1)
        elif value is not None:
            try:
                self._add_leaf(name if depth else "value", value)
            except (InvalidRecord, RuntimeError) as error:
                self.errors.append(InvalidRecord(f"{f'its item {name!r:.80} is left out: ' if depth else ''}{error}"))

    def _add_leaf(self, name: str, value: Any) -> None:
        options, arrays = self.payload
        if name in arrays or name in options["texts"]:
            raise InvalidRecord("another item has the same name; rename one of them")
        if isinstance(value, _TEXT):
            options["texts"][name] = _text(value)
        elif _are_texts(value):
            options["texts"][name] = list(map(_text, value))
        elif is_tensor(value) and value.is_complex():
            arrays[name] = [as_array(sys.modules["torch"].view_as_real(value.resolve_conj()))]
            options["complex"].append(name)
        elif isinstance(value, np.ndarray | complex) and np.iscomplexobj(value):
            arrays[name] = [as_array(np.stack([value.real, value.imag], axis=-1))]
            options["complex"].append(name)
        else:
            arrays[name] = [as_array(value)]


def _items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """A container's items with their names. None for what is stored as one array."""
    if is_tensor(value):
        return enumerate(value.unbind()) if value.is_nested else None
    if isinstance(value, np.ndarray):
        is_mixed = value.ndim and value.dtype.kind in "OSU" and not _are_texts(value)
        return enumerate(value) if is_mixed else None
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return zip(value._fields, value, strict=True)
    if isinstance(value, Sequence):
        return None if isinstance(value, _TEXT) or _are_texts(value) or _are_numbers(value) else enumerate(value)
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return vars(value).items() if isinstance(value, SimpleNamespace) else None


def _are_texts(values: Any) -> bool:
    is_row = isinstance(values, Sequence) or (isinstance(values, np.ndarray) and values.ndim == 1)
    return is_row and len(values) > 0 and all(isinstance(value, _TEXT) for value in values)


def _are_numbers(values: Sequence[Any]) -> bool:
    """Whether it is a row of numbers, or a table of them as a tokenizer gives."""
    is_table = set(map(type, values)) == {list} and len(set(map(len, values))) == 1
    return all(NUMBERS.issuperset(map(type, row)) for row in (values if is_table else [values]))


def _text(value: Any) -> str:
    return str(os.fsdecode(value)).encode(errors="backslashreplace").decode()


def check_last(last: Any) -> int:
    return checks.count("last", last, "how many batches to hold")
