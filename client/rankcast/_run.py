"""`Run`: the calls that training makes. Each checks, copies and returns; none waits, and none raises unless strict."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from time import time
from types import TracebackType
from typing import Any, Literal

from rankcast import _checks, _compile, _config, _scalars
from rankcast._arrays import Cargo, Packing
from rankcast._channel import FAILING_TIMEOUT_SECONDS, TIMEOUT_SECONDS, Channel, Stats
from rankcast._media import MediaCalls
from rankcast._repeats import Recipe
from rankcast._types import Ranks
from rankcast._warnings import Once
from rankcast_core.errors import InvalidRecord
from rankcast_core.limits import INLINE_BYTES, KEY_CHARACTERS, STEP
from rankcast_core.packing import packer
from rankcast_core.records import PARCEL, SCALAR, SCALARS
from rankcast_core.ring import DROPPED, REJECTED

Reduce = Literal["mean", "sum", "min", "max", "each"]

# The quick paths test for the defaults by identity. An equal value that is another object takes the general path.
_ALL: Literal["all"] = "all"
_MEAN: Literal["mean"] = "mean"
_ONE = 1
_are_numbers = frozenset({float, int}).issuperset
_MOST_KNOWN_KEYS = 4096

_runs: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()
_last_unpickled: list[Run] = []
"""Kept between a pool's tasks."""


class Run(MediaCalls):
    """One rank's handle on a run, from `rankcast.init`.

    A log call takes a snapshot of its value and returns True if the record is accepted. It returns False if this rank
    is not in `ranks`, or the record was dropped or rejected. Calls are thread-safe. A `Run` may be pickled or inherited
    by a forked child, and logs from there as the same rank.
    """

    dir: Path
    """The run folder. With `address`, its name under the daemon's root."""
    rank: int
    world_size: int

    def __init__(self, folder: Path, rank: int, world_size: int, channel: Channel | None, *, strict: bool) -> None:
        self.dir, self.rank, self.world_size = folder, rank, world_size
        self._channel: Any = channel
        self._strict = strict
        self._stages = channel is not None and channel.staging is not None
        self._all = object() if channel is None or self._stages else _ALL
        self._others = frozenset(range(world_size)) - {rank}
        self._layouts = {}
        self._known_keys: set[str] = set()
        self._recipes: dict[str, Recipe] = {}
        self._once = Once()
        self._pack = packer()
        self._look_for_torch()
        if channel is not None:
            weakref.finalize(self, channel.close_in_background).atexit = False
            _runs[channel.identity.owner] = self

    def _look_for_torch(self) -> None:
        torch = sys.modules.get("torch")
        self._tensor = getattr(torch, "Tensor", None)
        _compile.keep_out_of_graphs(Run, torch if self._tensor else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.dir, self.rank, self.world_size, self._channel, self._strict)

    def __repr__(self) -> str:
        return f"<rankcast.Run {str(self.dir)!r}, rank {self.rank} of {self.world_size}>"

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close(TIMEOUT_SECONDS if kind in (None, SystemExit) else FAILING_TIMEOUT_SECONDS)

    def scalar(
        self, key: str, value: Any, step: int, *, ranks: Ranks = _ALL, reduce: Reduce = _MEAN, weight: Any = _ONE
    ) -> bool:
        """Log a number. All values under one key and step, from any rank and any number of calls, make one point.

            run.scalar("train/loss", loss, step)
            run.scalar("val/accuracy", accuracy, epoch, weight=len(batch))

        Args:
            value: A number, or a tensor or array of one element. A list or a shape (K,) becomes `key_0`, `key_1`, ...,
                a mapping becomes `key/name`, and None is skipped. NaN and infinity are kept.
            ranks: Who takes part: a rank, several, or "all".
            reduce: "mean", "sum", "min", "max", or "each" for a curve per rank, `key/rank_N`.
            weight: For the mean, which is Σ(weight·value) / Σweight.
        """
        if ranks is self._all and reduce is _MEAN and weight is _ONE and type(step) is int and type(key) is str:
            try:
                number = value.item() if type(value) is self._tensor else value
                if type(number) is float and 0 <= step <= STEP and 0 < len(key) <= KEY_CHARACTERS:
                    return self._channel.append(self._pack((SCALAR, step, time(), key, number))) > 0 or self._drop(key)
            except (RuntimeError, ValueError):
                pass  # the general path says what is wrong
        elif type(ranks) is int and ranks in self._others:
            return False
        return self._log_scalars(key, value, step, ranks, reduce, weight, is_mapping=False)

    def scalars(
        self,
        mapping: Mapping[Any, Any],
        step: int,
        *,
        ranks: Ranks = _ALL,
        reduce: Reduce = _MEAN,
        weight: Any = _ONE,
        prefix: str | None = None,
    ) -> bool:
        """Log many numbers as one record, each as `scalar` would. A bad value does not cost the others.

            run.scalars({"loss": loss, "lr": lr}, step, prefix="train")     # train/loss, train/lr

        A nested mapping becomes `outer/inner`.
        """
        if ranks is self._all and reduce is _MEAN and weight is _ONE and prefix is None:
            if (
                type(mapping) is dict
                and type(step) is int
                and 0 <= step <= STEP
                and self._known_keys.issuperset(mapping)
                and _are_numbers(map(type, mapping.values()))
                and mapping
            ):
                try:
                    record = self._pack((SCALARS, step, time(), mapping, _MEAN, 1.0, None))
                    if len(record) <= INLINE_BYTES:
                        return self._channel.append(record) > 0 or self._drop(next(iter(mapping)))
                except OverflowError:
                    pass  # an integer past 64 bits
        elif type(ranks) is int and ranks in self._others:
            return False
        return self._log_scalars(prefix, mapping, step, ranks, reduce, weight, is_mapping=True)

    def _log_scalars(
        self, key: Any, value: Any, step: Any, ranks: Any, reduce: Any, weight: Any, *, is_mapping: bool
    ) -> bool:
        if self._channel is None:
            return False
        if self._tensor is None:
            self._look_for_torch()
        flat, accepted = _scalars.Flat(keeps_cuda=self._stages), False
        try:
            members = _checks.ranks(ranks, self.world_size)
            if members is not None and self.rank not in members:
                return False
            if not is_mapping:
                flat.add(key, value)
            elif isinstance(value, Mapping):
                flat.add_all(value, f"{_checks.key(key).removesuffix('/')}/" if key else "")
            else:
                raise InvalidRecord(f"it is of type {type(value).__name__}; the order of arguments is (mapping, step)")
            _scalars.check_reduce(reduce)
            step, weight, values = _checks.step(step), _scalars.check_weight(weight), flat.values
            if reduce == "each":
                values = {_checks.key(f"{name}/rank_{self.rank}"): item for name, item in values.items()}
                reduce, members = _MEAN, [self.rank]
            if values:
                publish = partial(self._append_scalars, step, time(), reduce, weight, members)
                is_staged = self._may_stage() and self._channel.staging.scalars(values, publish, self._lose)
                accepted = is_staged or publish(values)
        except Exception as error:
            flat.errors = [(next(iter(flat.values), "scalars") if key is None else key, error)]
        for name, problem in flat.errors:
            self._reject(name, problem)
        return accepted

    def _append_scalars(
        self, step: int, now: float, reduce: str, weight: float, members: list[int] | None, values: dict[str, Any]
    ) -> bool:
        record = self._pack((SCALARS, step, now, values, reduce, weight, members))
        if len(record) > INLINE_BYTES:
            raise InvalidRecord("its keys and values are past the limit of 4 MiB for one call; split it")
        if len(self._known_keys) < _MOST_KNOWN_KEYS:
            self._known_keys.update(values)
        return self._channel.append(record) > 0 or self._drop(next(iter(values)))

    def _repeat(self, key: str, value: Any, step: Any, options: tuple[Any, ...]) -> bool | None:
        recipe = self._recipes.get(key) if type(key) is str else None
        if recipe is None or type(step) is not int or not 0 <= step <= STEP:
            return None
        source = recipe.apply(value, options)
        if source is None:
            return None
        return self._channel.append_parcel((PARCEL, step, time(), *recipe.route), source) > 0 or self._drop(key)

    def _log(
        self,
        kind: str,
        key: str,
        step: Any,
        ranks: Ranks,
        build: Callable[[int | None], Cargo],
        max_images: int | None = None,
        call: tuple[Any, tuple[Any, ...]] | None = None,
    ) -> bool:
        channel = self._channel
        if channel is None:
            return False
        if self._tensor is None:
            self._look_for_torch()
        try:
            members = [ranks] if type(ranks) is int and ranks == self.rank else _checks.ranks(ranks, self.world_size)
            if members is not None and self.rank not in members:
                return False
            share = None
            if max_images is not None:
                share, members = _checks.share(max_images, members, self.rank, self.world_size)
                if share == 0:
                    return False
            fields = (PARCEL, _checks.step(step), time(), _checks.key(key), kind, members)
            self._recipes.pop(fields[3], None)
            cargo = build(share)
            packing = Packing(cargo)
            if self._stages and self._stage_parcel(fields, cargo, packing.size):
                return True
            may_repeat = not self._stages and len(self._recipes) < _MOST_KNOWN_KEYS
            if call and may_repeat and (recipe := Recipe.of(*call, fields[3:], packing)):
                self._recipes[fields[3]] = recipe
            return channel.append_parcel(fields, packing) > 0 or self._drop(key)
        except Exception as error:
            return self._reject(key, error)

    def _may_stage(self) -> bool:
        return self._stages and not self._channel.closed

    def _stage_parcel(self, fields: tuple[Any, ...], cargo: Cargo, size: int) -> bool:
        def publish(held: Cargo) -> bool:
            return self._channel.append_parcel(fields, Packing(held)) > 0 or self._drop(fields[3])

        return self._may_stage() and self._channel.staging.parcel(cargo, size, publish, self._lose)

    def _lose(self) -> None:
        self._channel.count(DROPPED)
        self._once.warn("", "cuda", f"rank {self.rank} is dropping records: their copy from the GPU failed.")

    def _takes_part(self, key: str, ranks: Ranks) -> bool:
        if self._channel is None:
            return False
        try:
            members = _checks.ranks(ranks, self.world_size)
        except InvalidRecord as error:
            return self._reject(key, error)
        return members is None or self.rank in members

    def _reject(self, key: Any, error: Exception) -> bool:
        name = repr(key[:80]) if isinstance(key, str) else "a record"
        cause = str(error) if isinstance(error, InvalidRecord) else f"{error!r:.300}; check the value and the options"
        self._channel.count(REJECTED)
        if self._strict:
            raise InvalidRecord(f"{name} was not logged: {cause}") from error
        self._once.warn(name, cause, f"{name} was not logged: {cause}.")
        return False

    def _drop(self, key: str) -> bool:
        self._channel.count(DROPPED)
        cause = self._channel.why_dropped()
        self._once.warn("", cause, f"rank {self.rank} is dropping records, {key!r:.80} first: {cause}.")
        return False

    def update_config(self, mapping: Any) -> None:
        """Add hyperparameters, or replace them by top-level name.

            run.update_config({"parameters": 1_200_000})

        Where ranks disagree, the lowest wins.
        """
        if self._channel is None:
            return
        try:
            record = _config.record(mapping)
        except Exception as error:
            self._reject("config", error)
        else:
            if not self._channel.append(record, 0):
                self._drop("config")

    def stats(self) -> Stats:
        """This process's counts so far: the integers `accepted`, `dropped`, `rejected` and `pending`.

            assert run.stats().dropped == 0

        It does not wait.
        """
        return Stats() if self._channel is None else self._channel.stats()

    def flush(self, timeout: float = TIMEOUT_SECONDS) -> Stats:
        """Wait until this rank's records are in every sink, for `timeout` seconds at most. Returns `stats()`.

        Shortly before the timeout, points that still wait for other ranks are written as they stand.

            run.flush()
            print(rankcast.read(run.dir).keys())
        """
        return Stats() if self._channel is None else self._channel.flush(_seconds(timeout))

    def close(self, timeout: float = TIMEOUT_SECONDS) -> Stats:
        """Flush and end this rank's logging. The last rank also waits for the sinks to finish. Returns `stats()`.

        It also runs at exit and at the end of a `with` block. What is pending at the timeout is kept on this host,
        and one warning says how to deliver it.

            assert run.close().pending == 0
        """
        return Stats() if self._channel is None else self._channel.close(_seconds(timeout))


def _seconds(timeout: float | None) -> float:
    return TIMEOUT_SECONDS if timeout is None else max(0.0, float(timeout))


def _unpickle(folder: Path, rank: int, world_size: int, channel: Channel | None, strict: bool) -> Run:
    """A process has one stream for a run, however many tasks carry that run to it."""
    run = _runs.get(channel.identity.owner) if channel is not None else None
    if run is None or run._channel.closed:
        run = Run(folder, rank, world_size, channel, strict=strict)
        _last_unpickled[:] = [run]
    return run
