"""`Run.watch`: when a model is reported, and at which step."""

from __future__ import annotations

import math
import operator
import threading
import weakref
from collections.abc import Callable
from time import time
from typing import TYPE_CHECKING, Any

import msgpack

from rankcast._api.delivery import one_wait
from rankcast._api.torch_compile import outside_graphs
from rankcast._encode import checks, norms
from rankcast._encode.later import Later, later
from rankcast._encode.norms import GRADIENTS, WEIGHTS, Layer
from rankcast._process import device, loss_scale
from rankcast._process.backward import BackwardHooks
from rankcast._process.warn import warn
from rankcast._stream.judge import scalars_of
from rankcast_core.errors import InvalidRecord
from rankcast_core.limits import STEP
from rankcast_core.schema import signs

if TYPE_CHECKING:
    from rankcast._api.run import Run

outside_graphs(BackwardHooks)
_watchers: weakref.WeakKeyDictionary[Run, list[Watcher]] = weakref.WeakKeyDictionary()
_reporting = threading.local()
_REWIND_STEPS = 3


def watch(run: Run, model: Any, every: Any, histograms: bool) -> None:
    """Raises `InvalidRecord`."""
    every = checks.count("every", every, "a number of backward passes")
    model, known = norms.unwrapped(model), _watchers.setdefault(run, [])
    run._recorder.stream.require_version(2, "watch")
    watcher = next((it for it in known if it.model() is model), None)
    if watcher is None:
        known.append(watcher := Watcher(run, model, f"model{len(known) + 1}/" if known else ""))
    watcher.every, watcher.histograms = every, histograms


def stop(run: Run) -> None:
    stream, run._recorder.on_staged = run._recorder.stream, []
    for watcher in reversed(_watchers.pop(run, ())):
        watcher.stop()
        if stream.append == watcher.append:  # not so once `keep` has wrapped it, or after a fork
            stream.append = watcher._append


def pass_over(run: Run, step: Any) -> bool:
    """Note the step of a call that is for another rank, since all shards must be reported at one. Returns False."""
    for watcher in _watchers.get(run, ()) if type(step) is int and 0 <= step <= STEP else ():
        watcher.on_step(step)
    return False


@outside_graphs
class Watcher:
    """It keeps neither the run nor the model alive."""

    every, histograms = 100, False

    def __init__(self, run: Run, model: Any, prefix: str) -> None:
        self._run, self.model, self._prefix = weakref.ref(run), weakref.ref(model), prefix
        self._hooks, self._thread = BackwardHooks(self.on_pass, self.on_compiled_pass), threading.current_thread()
        self._passes = self._idle_steps = self._missed = 0
        self._is_due = self._was_nonfinite = self._is_stopped = False
        self._step: int | None = None
        """The highest, so that a key that counts epochs does not turn the curves back."""
        self._lower: dict[int, int] = {}
        """The lower steps since the highest was logged, with the number of passes before each."""
        self._newest: int | None = None
        self._reported: int | None = None
        self._staged = range(0)
        self._owed: list[str] = []
        """What is still to be reported for the first non-finite value."""
        self._hooks.attach(model.parameters())
        loss_scale.follow(self)
        stream = run._recorder.stream
        self._append: Callable[..., int] = stream.append
        stream.append = self.append
        run._recorder.on_staged.append(self.on_staged)

    def stop(self) -> None:
        self._is_stopped = True
        self._hooks.remove()
        loss_scale.leave(self)

    def append(self, record: bytes, count: int = 1) -> int:
        """Stands in for the stream's, to see the steps and values that are logged."""
        end = self._append(record, count)
        if count and not (self._is_stopped or getattr(_reporting, "is_on", False)):
            self._contained(self._look_at, msgpack.unpackb(record))
        return end

    def _look_at(self, run: Run, model: Any, record: list[Any]) -> None:
        if record[1] not in self._staged:
            self._note_step(run, model, record[1])
        if not self._was_nonfinite and _is_first_trouble(record):
            self._was_nonfinite, self._owed = True, [WEIGHTS, GRADIENTS]
            # The job may stop before another pass. But only its own thread may read the model.
            if run._recorder.stream.staging is None and threading.current_thread() is self._thread:
                self._report_trouble(run, model, is_after_pass=False)

    def on_staged(self, step: int) -> None:
        """A record on its way from a GPU reaches the stream at a different moment on each rank, so it counts now."""
        self._staged = range(min(step, self._staged.start if self._staged else step), max(step + 1, self._staged.stop))
        self.on_step(step)

    def on_step(self, step: int) -> None:
        if not (self._is_stopped or getattr(_reporting, "is_on", False)):
            self._contained(self._note_step, step)

    def _note_step(self, run: Run, model: Any, step: int) -> None:
        if step != self._newest:
            self._newest, self._idle_steps = step, self._idle_steps + 1
            # With no pass for a while, the parameters may be new ones, as after `fully_shard` or `to_empty`.
            if self._idle_steps > 1 and self._idle_steps.bit_count() == 1:
                self._hooks.attach(model.parameters())
        # Training has gone back, as to a checkpoint, if pass after pass brings a new step and all of them are lower.
        if self._step is not None and step < self._step and self._passes not in self._lower.values():
            self._lower.setdefault(step, self._passes)
        if self._step is None or step >= self._step or len(self._lower) == _REWIND_STEPS:
            self._step = step
            self._lower.clear()

    def on_pass(self) -> None:
        self._passes, self._idle_steps = self._passes + 1, 0
        if self._passes % self.every == 0:
            self._missed, self._is_due = self._missed + (self._newest is None), True
        if self._is_due or self._owed:
            self._hooks.afterwards(self.on_gradients_final)

    def on_compiled_pass(self) -> None:
        self._contained(_refuse, "compiled autograd hides the end of a backward pass; log the gradient norm instead")

    def on_gradients_final(self) -> None:
        self._contained(self._report)

    def _contained(self, work: Callable[..., None], *args: Any) -> None:
        """To raise would break a backward pass, so even a strict run only warns."""
        run, model = self._run(), self.model()
        if run is None or model is None or run._recorder.stream.closed:
            return self.stop()
        try:
            _reporting.is_on = True
            work(run, model, *args)
        except device.Capturing:
            pass  # it stays due
        except Exception as error:
            self.stop()
            try:
                run._recorder.reject("watch", error)
            except InvalidRecord as problem:
                warn(str(problem))
        finally:
            _reporting.is_on = False

    def _report(self, run: Run, model: Any) -> None:
        # Two reports at one step would make one point, so a report waits until there is a new step.
        if self._is_due and self._step not in (None, self._reported):
            found = self._layers(model, [WEIGHTS, GRADIENTS], loss_scale.factor())
            if found:
                self._send(run, *norms.norms(found), self._step, None)
            self._is_due, self._owed, self._reported = False, [], self._step
        elif self._owed:
            self._report_trouble(run, model, is_after_pass=True)
        elif self._missed == 2:
            self._missed += 1
            if run.rank == 0 or any(layer.shards > 1 for layer in self._layers(model, [WEIGHTS], None)):
                warn(f"watch() has no step to report at; log a scalar, such as the loss, on rank {run.rank} too.")

    def _layers(self, model: Any, kinds: list[str], scale: Any) -> list[Layer]:
        scales = {GRADIENTS: scale}
        found = [layer for what in kinds for layer in norms.layers(model, what, self._prefix, scales.get(what))]
        if (run := self._run()) and (shards := max((layer.shards for layer in found), default=1)) > run.world_size:
            found_in = f"the model is sharded over {shards} ranks, and the run has {run.world_size}"
            raise InvalidRecord(f"{found_in}; call init and watch on every rank")
        for tensor in [layer.tensor for layer in found if not layer.tensor.is_cpu][:1]:
            device.refuse_capture(tensor)
        return found

    def _report_trouble(self, run: Run, model: Any, *, is_after_pass: bool) -> None:
        """Other ranks may not report now, and one shard speaks for its layer only if it is not finite."""
        if run.world_size > 1 and self._step == self._reported:
            return  # beside the other ranks' earlier values at this step, a NaN that all have would accuse this rank
        found = self._layers(model, self._owed, loss_scale.factor() if is_after_pass else None)
        if not found:
            self._owed = []
            return
        found, tensor = norms.norms(found)
        pairs = list(zip(found, tensor.tolist(), strict=True))
        if not is_after_pass:
            # Finite gradients may be the last step's, or scaled. Then the next pass has the ones that matter.
            bad = [layer for layer, it in pairs if layer.key.startswith(GRADIENTS) and not math.isfinite(it)]
            is_known = bad and not loss_scale.is_used()
            pairs = pairs if is_known else [pair for pair in pairs if pair[0].key.startswith(WEIGHTS)]
        self._owed = [] if is_after_pass or is_known else [GRADIENTS]
        if pairs := [(layer, it) for layer, it in pairs if layer.shards == 1 or not math.isfinite(it)]:
            members = (run.rank,) if run.world_size > 1 else None
            self._send(run, [layer for layer, _ in pairs], [it for _, it in pairs], self._step, members)

    def _send(self, run: Run, found: list[Layer], values: Any, step: Any, members: tuple[int] | None) -> None:
        """The root mean square of √n times each of n shards' norms is the whole's, however many replicas there are."""
        recorder, factors = run._recorder, [math.sqrt(layer.shards) for layer in found]
        row = later(_scaled, values, factors)
        by_shards: dict[int, dict[str, Any]] = {}
        for index, layer in enumerate(found):
            value = Later(operator.getitem, row, index) if isinstance(row, Later) else row[index]
            by_shards.setdefault(layer.shards, {})[checks.key(layer.key)] = value
        with one_wait(recorder):
            rows: list[Any] = []
            for shards, by_key in by_shards.items():
                recorder.tell_parts(by_key, shards)
                recorder._add_row(rows, ("rms" if shards > 1 else "last", members), by_key)
            recorder._send_rows(step, time(), 1.0, rows)
            for layer in found if self.histograms and members is None else ():
                if layer.shards > 1 or run.rank == 0:
                    run.histogram(f"{layer.key}/histogram", _unscaled(layer), step)


def _refuse(run: Run, model: Any, cause: str) -> None:
    raise InvalidRecord(cause)


def _scaled(values: Any, factors: list[float]) -> list[float]:
    return list(map(operator.mul, values if isinstance(values, list) else values.tolist(), factors))


def _unscaled(layer: Layer) -> Any:
    values = layer.tensor if layer.shards > 1 else layer.values()
    return values if layer.scale is None else values / layer.scale.reshape(())


def _is_first_trouble(record: list[Any]) -> bool:
    """A best value often begins as infinity, and so do the gradients under a loss scaler."""
    keys, values = scalars_of(record)
    return any(
        not (math.isinf(value) and signs.is_best(keys[index]))
        and not (loss_scale.is_used() and signs.role(keys[index]) == signs.GRADIENT)
        for index, value in signs.nonfinite(values)
    )
