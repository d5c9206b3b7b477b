"""`Run`: the calls that training makes. Each checks, copies and returns; none waits, and none raises unless strict."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from time import time
from types import TracebackType
from typing import Any, Final, Literal

from rankcast._api.media_calls import MediaCalls
from rankcast._api.recorder import ALL, Recorder, unpickle_recorder
from rankcast._api.table_calls import TableCalls
from rankcast._api.torch_compile import outside_graphs
from rankcast._api.types import LeftOut, Ranks
from rankcast._encode import about, alert
from rankcast._encode.config import encode_config
from rankcast._encode.row_cache import item
from rankcast._stream.stream import Stats, Stream
from rankcast_core.limits import STEP
from rankcast_core.protocol.records import SCALAR
from rankcast_core.schema.reductions import Reduce
from rankcast_core.timeouts import TIMEOUTS

# The quick paths test for the defaults by identity. An equal value that is another object takes the general path.
_MEAN: Final = "mean"
_ONE = LeftOut(1)

_runs: weakref.WeakValueDictionary[Recorder, Run] = weakref.WeakValueDictionary()


@outside_graphs
class Run(MediaCalls, TableCalls):
    """One rank's handle on a run, from `rankcast.init`.

    A log call takes a snapshot of its value and returns True if the record is accepted. It returns False if this rank
    is not in `ranks`, or the record was dropped or rejected. Calls are thread-safe. A `Run` may be pickled or inherited
    by a forked child, and logs from there as the same rank.
    """

    dir: Path
    """The run folder. With `address`, its name under the daemon's root."""
    rank: int
    world_size: int
    _stop_watching: Callable[[Run], None] | None = None
    _pass_over: Callable[[Run, Any], bool] | None = None

    def __init__(self, folder: Path, recorder: Recorder) -> None:
        self.dir, self.rank, self.world_size, self._recorder = folder, recorder.rank, recorder.world_size, recorder
        _runs[recorder] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.dir, self.rank, self.world_size, self._recorder.stream, self._recorder.strict)

    def __repr__(self) -> str:
        return f"<rankcast.Run {str(self.dir)!r}, rank {self.rank} of {self.world_size}>"

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close(TIMEOUTS.wait if kind in (None, SystemExit) else TIMEOUTS.failing_exit)

    def scalar(
        self, key: str, value: Any, step: int, *, ranks: Ranks = ALL, reduce: Reduce = _MEAN, weight: Any = _ONE
    ) -> bool:
        """Log a number. All values under one key and step, from any rank and any number of calls, make one point.

            run.scalar("train/loss", loss, step)
            run.scalar("val/accuracy", accuracy, epoch, weight=len(batch))

        Args:
            value: A number, or a tensor or array of one element. A list or a shape (K,) becomes `key_0`, `key_1`, ...,
                a mapping becomes `key/name`, and None is skipped. NaN and infinity are kept. A DTensor gives what
                the whole tensor would, if every rank of its mesh makes the call.
            ranks: Who takes part: a rank, several, or "all".
            reduce: "mean", "sum", "min", "max", "last", or "each" for a curve per rank, `key/rank_N`. With "last", a
                rank's newest value at the step replaces its earlier ones, and the ranks are averaged.
            weight: For the mean, which is Σ(weight·value) / Σweight.
        """
        recorder = self._recorder
        if ranks is recorder.quick_ranks and reduce is _MEAN and weight is _ONE and type(step) is int:
            try:
                number = item(value) if type(value) is recorder.tensor_type else value
                if type(number) is float and type(key) is str and key in recorder.quick_keys and 0 <= step <= STEP:
                    record = recorder.pack((SCALAR, step, time(), key, number))
                    return recorder.stream.append(record) > 0 or recorder.drop(key)
            except (RuntimeError, ValueError):
                pass  # the general path says what is wrong
        elif type(ranks) is int and ranks in recorder.other_ranks:
            return self._pass_over is not None and self._pass_over(self, step)
        if type(key) is str and (done := recorder.row({key: value}, step, ranks, reduce, weight, None)) is not None:
            return done
        return recorder.scalars(key, value, step, ranks, reduce, weight, is_mapping=False)

    def scalars(
        self,
        mapping: Mapping[Any, Any],
        step: int,
        *,
        ranks: Ranks = ALL,
        reduce: Reduce = _MEAN,
        weight: Any = _ONE,
        prefix: str | None = None,
    ) -> bool:
        """Log many numbers as one record, each as `scalar` would. A bad value does not cost the others.

            run.scalars({"loss": loss, "lr": lr}, step, prefix="train")     # train/loss, train/lr

        A nested mapping becomes `outer/inner`.
        """
        recorder = self._recorder
        if type(ranks) is int and ranks in recorder.other_ranks:
            return self._pass_over is not None and self._pass_over(self, step)
        if (done := recorder.row(mapping, step, ranks, reduce, weight, prefix)) is not None:
            return done
        return recorder.scalars(prefix, mapping, step, ranks, reduce, weight, is_mapping=True)

    def keep(self, key: str, value: Any, step: int, *, last: int = 2) -> bool:
        """Hold a copy of this rank's last batches, to be stored in `kept/` only if the rank goes wrong.

            run.keep("batch", {"x": x, "y": y, "file": names}, step)

        That is when it logs a NaN, an infinity or a spike, or fails by an exception. `History.kept` lists them.

        Args:
            value: A tensor or an array, or mappings, sequences and dataclasses of those, of numbers and of strings.
            last: How many calls with this key to hold. All keys together may take 1 GiB.
        """
        return self._recorder.keep(key, value, step, last)

    def watch(self, model: Any, *, every: int = 100, histograms: bool = False) -> bool:
        """Log the norm of each parameter and of its gradient, as `weights/<name>` and `gradients/<name>`.

            run.watch(model)        # on every rank

        A report is made at the end of a backward pass, so before clipping, and without a `GradScaler`'s factor. Its
        step is that of the scalars that this rank has just logged. The rank's first NaN or infinity brings one more.

        Args:
            every: How many backward passes lie between reports.
            histograms: Also log each one's distribution, as `<key>/histogram`. That copies the whole model.
        """
        if self._recorder.stream is None:
            return False
        from rankcast._api import watcher  # not at the top, because few jobs need it

        try:
            watcher.watch(self, model, every, bool(histograms))
        except Exception as error:
            return self._recorder.reject("watch", error)
        self._stop_watching, self._pass_over = watcher.stop, watcher.pass_over
        return True

    def update_config(self, mapping: Any) -> None:
        """Add hyperparameters, or replace them by top-level name.

            run.update_config({"parameters": 1_200_000})

        Where ranks disagree, the lowest wins.
        """
        self._describe("config", mapping)

    def define_metric(
        self, pattern: str, *, x: str | None = None, summary: Literal["last", "min", "max", "mean"] | None = None
    ) -> bool:
        """Say what keys are plotted against, and which figure sums them up. It also applies to what is logged already.

            run.define_metric("val/*", x="epoch")
            run.define_metric("val/loss", summary="min")

        Args:
            pattern: A key, in which `*` stands for any text. A key's own name wins, and then the longest pattern.
            x: The key whose value is the horizontal axis, in the page and in W&B.
            summary: Of the points as folded over ranks. Default: "last".
        """
        return self._describe(pattern, {}, lambda: about.metric(pattern, x, summary))

    def update_summary(self, mapping: Mapping[str, Any]) -> bool:
        """Add final figures that have no step, or replace them by name. Where ranks disagree, the lowest wins.

        run.update_summary({"test/accuracy": 0.93, "best_epoch": 17})
        """
        return self._describe("summary", {}, lambda: about.summary(mapping))

    def _describe(self, name: str, config: Any, encode_about: Callable[[], dict[str, Any]] | None = None) -> bool:
        recorder = self._recorder
        if recorder.stream is None:
            return False
        try:
            record = encode_config(config, encode_about and encode_about())
            if encode_about:
                recorder.stream.require_version(about.SINCE, "summaries and custom axes")
        except Exception as error:
            return recorder.reject(name, error)
        return recorder.stream.append(record, 0) > 0 or recorder.drop(name)

    def alert(self, message: str, *, level: Literal["info", "warning", "error"] = "warning") -> bool:
        """Raise an alert of your own, in this rank's name. It goes wherever rankcast's alerts go.

        if accuracy < 0.1:
            run.alert(f"accuracy fell to {accuracy:.2f}", level="error")
        """
        recorder = self._recorder
        if recorder.stream is None:
            return False
        try:
            record = alert.encode_alert(message, level)
            recorder.stream.require_version(alert.SINCE, "alerts")
        except Exception as error:
            return recorder.reject("alert", error)
        is_accepted = recorder.stream.append(record, 0) > 0 or recorder.drop("alert")
        recorder.stream.wake()
        return is_accepted

    def stats(self) -> Stats:
        """This process's counts so far: the integers `accepted`, `dropped`, `rejected` and `pending`.

            assert run.stats().dropped == 0

        It does not wait.
        """
        return Stats() if (stream := self._recorder.stream) is None else stream.stats()

    def flush(self, timeout: float = TIMEOUTS.wait) -> Stats:
        """Wait until this rank's records are in every sink, for `timeout` seconds at most. Returns `stats()`.

        Shortly before the timeout, points that still wait for other ranks are written as they stand.

            run.flush()
            print(rankcast.read(run.dir).keys())
        """
        return Stats() if (stream := self._recorder.stream) is None else stream.flush(_seconds(timeout))

    def close(self, timeout: float = TIMEOUTS.wait) -> Stats:
        """Flush and end this rank's logging. The last rank also waits for the sinks to finish. Returns `stats()`.

        It also runs at exit and at the end of a `with` block. What is pending at the timeout is kept on this host,
        and one warning says how to deliver it.

            assert run.close().pending == 0
        """
        if (recorder := self._recorder).stream is None:
            return Stats()
        recorder.tell_skipped()
        if self._stop_watching:
            self._stop_watching(self)
        stats: Stats = recorder.stream.close(_seconds(timeout))
        return stats


def _seconds(timeout: float | None) -> float:
    return TIMEOUTS.wait if timeout is None else max(0.0, float(timeout))


def _unpickle(folder: Path, rank: int, world_size: int, stream: Stream | None, strict: bool) -> Run:
    recorder = unpickle_recorder(rank, world_size, stream, strict)
    return _runs.get(recorder) or Run(folder, recorder)
