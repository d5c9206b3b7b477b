"""What every log call does: choose the ranks, check, encode, append to the stream, and count what goes wrong."""

from __future__ import annotations

import atexit
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from math import inf
from time import time
from typing import Any, Final

from rankcast._api.delivery import deliver
from rankcast._api.torch_compile import look_for_torch
from rankcast._api.types import LeftOut, Ranks
from rankcast._encode import checks
from rankcast._encode.arrays import Array, ParcelLayout, Payload, check_size
from rankcast._encode.kept import FlatBatch, check_last
from rankcast._encode.later import Later, arrays_of, later, now
from rankcast._encode.repeat_cache import CachedLayout
from rankcast._encode.row_cache import NUMBERS, RowForm, device_numbers, item, numbers
from rankcast._encode.scalars import MOST_VALUES, PUBLIC_REDUCTIONS, FlatScalars, Route, Row, check_reduce, check_weight
from rankcast._encode.sharded import Callers
from rankcast._process import device
from rankcast._process.warn import Once
from rankcast._stream.stream import Stream
from rankcast_core.errors import InvalidRecord
from rankcast_core.io.msgpack_io import packer
from rankcast_core.limits import INLINE_BYTES, KEY_CHARACTERS, KEYS, STEP
from rankcast_core.protocol.records import PARCEL, ROW, SCALARS
from rankcast_core.schema.kinds import KINDS
from rankcast_core.schema.reductions import REDUCTIONS
from rankcast_core.spool.ring_reader import DROPPED, REJECTED

ALL: Final = "all"
REPORTED: Final[Any] = object()
"""As `reduce`, for a framework's finished figures: a mean over ranks, in which a rank's second value at a step starts
a second point."""
CLOCK: ContextVar[Callable[[], float]] = ContextVar("rankcast.clock", default=time)
"""Gives records their time, except on `Run`'s quick paths for scalars. `SummaryWriter` sets it for a `walltime`."""
_MOST_CACHED_KEYS = 4096
_MOST_TOLD_KEYS = 100
_ROW_VERSION = _KEEP_VERSION = 2
_CAPTURING = "a CUDA graph is being captured, and its tensors have no values yet; log them after each replay"
_MAPPINGS = (dict, OrderedDict, defaultdict)
_WEIGHTS = NUMBERS | {LeftOut}
_QUICK_REDUCTIONS = frozenset(PUBLIC_REDUCTIONS)

_by_owner: weakref.WeakValueDictionary[str, Recorder] = weakref.WeakValueDictionary()
_last_unpickled: list[Recorder] = []  # so that a pool's worker keeps one stream between its tasks


class Recorder:
    """One rank's records in one launch. Its stream is None if logging is disabled, and closes when this is freed."""

    def __init__(self, rank: int, world_size: int, stream: Stream | None, strict: bool) -> None:
        self.rank, self.world_size, self.strict = rank, world_size, strict
        self.stream: Any = stream
        # `Run`'s quick paths are taken if `ranks` is this object. A disabled run must never take them.
        self.quick_ranks = object() if stream is None else ALL
        self.other_ranks = frozenset(range(world_size)) - {rank}
        self._alone = (rank,) if world_size > 1 else None
        self.keys: set[str] = set()  # all that this rank has logged
        self._staged: set[str] = set()  # those that have been on their way from a GPU, which no quick path may overtake
        self.quick_keys = self.keys  # the others
        self._forms: dict[tuple[Any, ...], RowForm] = {}  # by prefix, whether it is "each", and the mapping's keys
        self._form_keys = 0
        self.skipped: dict[str, None] = {}  # keys whose calls this rank left to another, oldest first
        self.reported: dict[str, int] = {}  # the step of each key's last `REPORTED` value
        self.layouts: dict[str, str] = {}  # the axes last inferred for each key, such as "NCHW"
        self.pack, self.tensor_type = packer(), look_for_torch()
        self._cached: dict[str, CachedLayout] = {}
        self._partial: set[str] = set()  # the keys of partial DTensors that the daemon has been told of
        self.on_staged: list[Callable[[int], None]] = []  # told the step of scalars that may arrive later
        self._once = Once()
        if stream is not None:
            weakref.finalize(self, _close_in_background, stream, self.skipped).atexit = False
            _by_owner[stream.identity.owner] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle_recorder, (self.rank, self.world_size, self.stream, self.strict)

    def takes_part(self, key: Any, ranks: Ranks) -> bool:
        """Whether logging is on and this rank is among `ranks`. Invalid `ranks` count as a rejected call."""
        try:
            return self._is_among(ranks)[0]
        except (InvalidRecord, device.Capturing) as error:
            return self.reject(key, error)

    def skip(self, key: Any) -> bool:
        """Note a call that is another rank's to log, in case that rank never makes it. Returns False."""
        if type(key) is str and 0 < len(key) <= KEY_CHARACTERS and len(self.skipped) < _MOST_CACHED_KEYS:
            self.skipped[key] = None
        return False

    def tell_skipped(self) -> None:
        _tell_skipped(self.stream, self.skipped)

    def _is_among(self, ranks: Ranks) -> tuple[bool, list[int] | None]:
        """Whether this rank takes part, and the ranks that do, or None for all. Raises `InvalidRecord`."""
        if self.stream is None or (type(ranks) is int and ranks in self.other_ranks):
            return False, None
        self.tensor_type = self.tensor_type or look_for_torch()
        members = checks.ranks(ranks, self.world_size)
        return members is None or self.rank in members, members

    def row(self, mapping: Any, step: Any, ranks: Any, reduce: Any, weight: Any, prefix: Any) -> bool | None:
        """Log a flat mapping of ordinary numbers or tensors. None leaves the call to the general path."""
        members = None
        if ranks is not self.quick_ranks:
            if self.quick_ranks is not ALL or type(ranks) is not int or ranks != self.rank:
                return None
            members = self._alone
        try:
            if not (
                type(mapping) in _MAPPINGS and type(step) is int and 0 <= step <= STEP and reduce in _QUICK_REDUCTIONS
            ):
                return None
            weight = item(weight) if type(weight) is self.tensor_type else weight
            values = numbers(mapping.values(), self.tensor_type)
            arrays = values is None and device_numbers(mapping.values(), self.tensor_type)
            if (values is None and not arrays) or type(weight) not in _WEIGHTS or not 0 <= weight < inf:
                return None
            name = prefix, (is_each := reduce == "each"), *mapping
            keys, packed_keys, pack = form = self._forms.get(name) or self._new_form(name)
            if is_each:
                reduce, members = "mean", (self.rank,)
            since = REDUCTIONS[reduce].since
            if values is None or (self._staged and not self._staged.isdisjoint(keys)):
                if not arrays or since > 1:
                    return None
                publish = partial(self._append_row, step, time(), form, reduce, float(weight), members, arrays)
                self._tell_staged(step)
                return deliver(self, keys, [it for it in arrays if type(it) is Array], publish)
            if self.stream.is_read(since if since > _ROW_VERSION else _ROW_VERSION):
                record = self.pack((ROW, step, time(), packed_keys, pack(*values), reduce, float(weight), members))
            elif since == 1:
                by_key = dict(zip(keys, map(float, values), strict=True))
                record = self.pack((SCALARS, step, time(), by_key, reduce, float(weight), members))
            else:
                return None
        except Exception:
            return None
        return None if len(record) > INLINE_BYTES else self.stream.append(record) > 0 or self.drop(keys[0])

    def _append_row(
        self, step: int, at: float, form: RowForm, reduce: str, weight: float, members: Any, values: list[Any]
    ) -> bool:
        """The end of `row` for values that have come from a device."""
        floats = [value.number() if type(value) is Array else value for value in values]
        if not self.stream.is_read(_ROW_VERSION):
            return self._append_scalars(
                step, at, weight, [((reduce, members), dict(zip(form.keys, floats, strict=True)))]
            )
        record = self.pack((ROW, step, at, form.packed_keys, form.pack_values(*floats), reduce, weight, members))
        return self._append_inline(record, form.keys[0])

    def _new_form(self, name: tuple[Any, ...]) -> RowForm:
        prefix, is_each, *items = name
        if len(items) > MOST_VALUES or not all(type(it) is str and it for it in items):
            raise InvalidRecord("its keys need the general path")
        before = f"{checks.key(prefix).removesuffix('/')}/" if prefix else ""
        after = f"/rank_{self.rank}" if is_each else ""
        form = RowForm.of(tuple([checks.key(before + it + after) for it in items]))
        self._admit(form.keys)
        if self._form_keys > KEYS:
            self._forms, self._form_keys = {}, 0
        self._forms[name], self._form_keys = form, self._form_keys + len(items)
        return form

    def _admit(self, keys: Collection[str]) -> None:
        """Count these among the launch's keys. Raises `InvalidRecord`, and counts none, if they are too many."""
        if len(self.keys) + len(keys) > KEYS and len(self.keys) + len(set(keys) - self.keys) > KEYS:
            raise InvalidRecord(
                f"it is past the limit of {KEYS:,} distinct keys in a launch; keep steps and ids out of keys"
            )
        self.keys.update(keys)
        if self._staged:
            self.quick_keys.update(set(keys) - self._staged)

    def scalars(self, key: Any, value: Any, step: Any, ranks: Any, reduce: Any, weight: Any, is_mapping: bool) -> bool:
        """The general path of `Run.scalar`, and with `is_mapping` of `Run.scalars`, whose prefix is then `key`."""
        flat, accepted = FlatScalars(defers=True), False
        try:
            takes_part, members = self._is_among(ranks)
            if not takes_part:
                return False
            if not is_mapping:
                flat.add(key, value)
            elif isinstance(value, Mapping):
                flat.add_all(value, f"{checks.key(key).removesuffix('/')}/" if key else "")
            else:
                raise InvalidRecord(f"it is of type {type(value).__name__}; the order of arguments is (mapping, step)")
            if is_report := reduce is REPORTED:
                reduce = "mean"
            check_reduce(reduce)
            # Even a weight of 1 counts, since another rank's may differ.
            is_weighted = type(weight) is not LeftOut
            step, weight, at = later(checks.step, step), later(check_weight, weight), CLOCK.get()()
            routes = flat.by_route(reduce, is_weighted, Callers(self.rank, self.world_size, members))
            for _, values in routes:
                self.tell_parts(values, flat.parts(next(iter(values))))
            rows: list[Row] = []
            for route, values in self._repeats_apart(routes, step) if is_report else routes:
                try:
                    self._add_row(rows, route, values)
                except InvalidRecord as error:
                    flat.errors.append(
                        (key or next((it for it in values if it not in self.keys), next(iter(values))), error)
                    )
            accepted = bool(rows) and self._send_rows(step, at, weight, rows)
        except Exception as error:
            flat.errors = [(next(iter(flat.values), "scalars") if key is None else key, error)]
        for name, problem in flat.errors:
            self.reject(name, problem)
        return accepted

    def tell_parts(self, keys: Collection[str], parts: int) -> None:
        """Have the daemon leave out this row's points that lack one of so many parts. A key stands for its track."""
        news = [key for key in keys if key not in self._partial] if parts > 1 else []
        if news and self.stream.tell({"partial": news[:1], "parts": parts}):
            self._partial.update(news)

    def _add_row(self, rows: list[Row], route: Route, values: dict[str, Any]) -> None:
        reduce, members = route
        if reduce == "each":
            values = {checks.key(f"{name}/rank_{self.rank}"): value for name, value in values.items()}
            reduce, members = "mean", (self.rank,)
        feature = "the norm of a DTensor" if reduce == "rms" else f"reduce={reduce!r}"
        self.stream.require_version(REDUCTIONS[reduce].since, feature)
        try:
            self._admit(values)
        except InvalidRecord:  # the keys that the launch has already still go
            if known := {key: value for key, value in values.items() if key in self.keys}:
                rows.append(((reduce, members), known))
            raise
        rows.append(((reduce, members), values))

    def _send_rows(self, step: Any, at: float, weight: Any, rows: list[Row]) -> bool:
        arrays = arrays_of(step, weight, *[it for _, values in rows for it in values.values() if type(it) is Later])
        if not (arrays or self._staged):
            return self._append_scalars(step, at, weight, rows)

        def publish() -> bool:
            known = [(route, {key: now(value) for key, value in values.items()}) for route, values in rows]
            return self._append_scalars(now(step), at, now(weight), known)

        self._tell_staged(step)
        return deliver(self, [key for _, values in rows for key in values], arrays, publish)

    def _tell_staged(self, step: Any) -> None:
        for tell in self.on_staged if self.stream.staging is not None and type(step) is int else ():
            tell(step)

    def _repeats_apart(self, routes: list[Row], step: int) -> Iterator[Row]:
        """Only a key's second value at a step travels as a report, so the others suit a daemon of any age."""
        for (fold, among), values in routes:
            repeats = {key: value for key, value in values.items() if self.reported.get(key) == step}
            self.reported.update(dict.fromkeys(values, step))
            if not (repeats and fold == "mean" and self._may_report()):
                yield (fold, among), values
                continue
            yield ("report", among), repeats
            if firsts := {key: value for key, value in values.items() if key not in repeats}:
                yield (fold, among), firsts

    def _may_report(self) -> bool:
        try:
            self.stream.require_version(REDUCTIONS["report"].since, "two values at one step")
        except InvalidRecord as error:
            self._once.warn("", "report", f"{error}. Until then they give their mean.")
            return False
        return True

    def _append_scalars(self, step: int, at: float, weight: float, rows: list[Row]) -> bool:
        accepted = False
        for (reduce, members), values in rows:
            record = self.pack((SCALARS, step, at, values, reduce, weight, members))
            accepted = self._append_inline(record, next(iter(values))) or accepted
        return accepted

    def _append_inline(self, record: bytes, key: str) -> bool:
        if len(record) > INLINE_BYTES:
            raise InvalidRecord("its keys and values are past the limit of 4 MiB for one call; split it")
        return self.stream.append(record) > 0 or self.drop(key)

    def repeat(self, key: str, value: Any, step: Any, options: tuple[Any, ...]) -> bool | None:
        """Log a call that is just like the key's last one, or return None."""
        cached = self._cached.get(key) if type(key) is str and type(step) is int and 0 <= step <= STEP else None
        if cached is None or (source := cached.apply(value, options)) is None:
            return None
        return self.stream.append_parcel((PARCEL, step, CLOCK.get()(), *cached.route), source) > 0 or self.drop(key)

    def parcel(
        self,
        kind: str,
        key: str,
        step: Any,
        ranks: Ranks,
        encode: Callable[[int | None], Payload | Later],
        max_images: int | None = None,
        call: tuple[Any, tuple[Any, ...]] | None = None,
    ) -> bool:
        """Log a record of a kind in `KINDS`. If this rank takes part, `encode` is given its share of `max_images`.

        `call` is the value and every option, by which `repeat` knows the same call next time.
        """
        try:
            takes_part, members = self._is_among(ranks)
            share = None
            if takes_part and max_images is not None:
                share, members = checks.share(max_images, members, self.rank, self.world_size)
            if not takes_part or share == 0:
                return not takes_part and self.skip(key)
            step, at, route = later(checks.step, step), CLOCK.get()(), (key := checks.key(key), kind, members)
            self._admit([key])
            self._cached.pop(key, None)
            payload = encode(share)
            self.stream.require_version(since := KINDS[kind].since, kind)
            arrays = arrays_of(step, payload)
            if key in self._staged or any(array.on_device for array in arrays):
                check_size(sum(array.size for array in arrays))
                call = None

            def publish() -> bool:
                source = ParcelLayout(now(payload))
                # A repeated call skips the check of the daemon's version.
                may_repeat = since == 1 and len(self._cached) < _MOST_CACHED_KEYS
                if call and may_repeat and (cached := CachedLayout.of(*call, route, source)):
                    self._cached[key] = cached
                return self.stream.append_parcel((PARCEL, now(step), at, *route), source) > 0 or self.drop(key)

            return deliver(self, [key], arrays, publish, payload, is_last=kind == "overview")
        except Exception as error:
            return self.reject(key, error)

    def keep(self, key: Any, value: Any, step: Any, last: Any) -> bool:
        try:
            if not self._is_among(ALL)[0]:
                return False
            key, step, last = checks.key(key), later(checks.step, step), later(check_last, last)
            batch = FlatBatch(value)
            self.stream.require_version(_KEEP_VERSION, "keep")
            if (keeper := self.stream.keeper(step)) is None:
                return self.drop(key)
            payload = batch.payload

            def hold() -> bool:
                keeper.hold(key, payload, now(step), now(last))
                return True

            # It pushes out an older batch only once every value that was logged before it has been judged.
            is_held = deliver(self, [key], arrays_of(step, last, payload), hold, payload, is_last=True, is_record=False)
        except Exception as error:
            return self.reject(key, error)
        for problem in batch.errors[:1]:
            self.reject(key, problem)
        return is_held

    def note_staged(self, keys: Sequence[str]) -> None:
        if not self._staged.issuperset(keys):
            self._staged.update(keys)
            self.quick_keys = set(self.keys) if self.quick_keys is self.keys else self.quick_keys
            self.quick_keys.difference_update(keys)

    def reject(self, key: Any, error: Exception) -> bool:
        """Count a call with bad data, and warn or, if strict, raise. Returns False, for the call to return."""
        if isinstance(error, device.Capturing):  # to raise would spoil the capture
            return self.drop(key, _CAPTURING)
        name = repr(key[:80]) if isinstance(key, str) else "a record"
        cause = str(error) if isinstance(error, InvalidRecord) else f"{error!r:.300}; check the value and the options"
        if self.stream is None:
            return False
        self.stream.count(REJECTED)
        if self.strict:
            raise InvalidRecord(f"{name} was not logged: {cause}") from error
        self._once.warn(name, cause, f"{name} was not logged: {cause}.")
        return False

    def drop(self, key: str, cause: str = "") -> bool:
        """Count a record that the stream did not take, and warn. Returns False, for the call to return."""
        self.stream.count(DROPPED)
        cause = cause or self.stream.why_dropped()
        self._once.warn("", cause, f"rank {self.rank} is dropping records, {key!r:.80} first: {cause}.")
        return False


def _tell_skipped(stream: Stream, skipped: dict[str, None]) -> None:
    """Only the daemon knows whether another rank logged them. The keys that every rank uses tend to come first."""
    if skipped and not stream.closed:
        stream.tell({"skipped": list(skipped)[-_MOST_TOLD_KEYS:]})
        skipped.clear()


def _close_in_background(stream: Stream, skipped: dict[str, None]) -> None:
    _tell_skipped(stream, skipped)
    stream.close_in_background()


@atexit.register  # after the streams' own handler, so that it runs before that one
def _tell_at_exit() -> None:
    for recorder in list(_by_owner.values()):
        recorder.tell_skipped()


def unpickle_recorder(rank: int, world_size: int, stream: Stream | None, strict: bool) -> Recorder:
    """A process has one stream for a run, however many times that run is unpickled in it."""
    recorder = _by_owner.get(stream.identity.owner) if stream is not None else None
    if recorder is None or recorder.stream.closed:
        recorder = Recorder(rank, world_size, stream, strict)
        _last_unpickled[:] = [recorder]
    return recorder
