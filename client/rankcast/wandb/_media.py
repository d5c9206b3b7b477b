"""wandb's data types, but for pictures and tables. Each takes a snapshot when it is made, and a log call sends that."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast._adapters.media_files import read_audio
from rankcast._api.run import Run
from rankcast._api.types import Ranks
from rankcast._encode.arrays import is_tensor, plain_tensor
from rankcast._process.warn import Once
from rankcast_core.errors import InvalidRecord

once = Once()


class Media:
    adds_up = False
    """Whether the run would add a second one at a step to the first, which wandb replaces."""
    _problem: Exception | None = None

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Bad data is reported by the log call, which knows its key."""
        try:
            yield
        except Exception as error:
            self._problem = error

    def snapshot(self) -> "Media":
        """Raises what went wrong when it was made."""
        if self._problem is not None:
            raise self._problem
        return self

    def send(self, run: Run, key: str, step: int, ranks: Ranks) -> None:
        raise NotImplementedError

    def as_cell(self) -> Any:
        raise InvalidRecord(f"a table cannot hold a wandb.{type(self).__name__}; log it under a key of its own")


def to_numpy(value: Any) -> NDArray[Any]:
    """Perhaps a view. As in wandb, a tensor on a GPU is waited for."""
    if is_tensor(value):
        value = plain_tensor(value).cpu()
        # `numpy` pins the size of a tensor's storage, so it is called on a copy.
        value = (value.float() if value.is_floating_point() and value.element_size() < 4 else value).clone().numpy()
    if (array := np.asarray(value)).dtype.kind not in "biuf":
        raise InvalidRecord(f"it holds {array.dtype.name}, not numbers; pass an array of numbers")
    return array


def is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | io.IOBase)


@contextlib.contextmanager
def as_path(source: Any) -> Iterator[Any]:
    if not isinstance(source, io.IOBase):
        yield source
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(source.read())
        file.flush()
        yield file.name


class Text(Media):
    adds_up = True

    def __init__(self, text: str) -> None:
        self._text = text

    def send(self, run: Run, key: str, step: int, ranks: Ranks) -> None:
        run.text(key, self._text, step, ranks=ranks)

    def as_cell(self) -> str:
        return self._text


class Html(Text):
    """A page, as a string or a file. Its source is logged as text, and is never run."""

    def __init__(self, data: Any, inject: bool = True, data_is_not_path: bool = False) -> None:
        with self._reading():
            is_path = not data_is_not_path and str(data).endswith(".html") and os.path.isfile(data)
            if hasattr(data, "seek"):
                data.seek(0)
            content = Path(data).read_bytes() if is_path else data.read() if hasattr(data, "read") else data
            self.html = self._text = content.decode(errors="replace") if isinstance(content, bytes) else content


class Histogram(Media):
    """Of some values, or from the pair that `np.histogram` returns. Its bins are `.bins`, its counts `.histogram`."""

    adds_up = True
    _left_out = 0

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        with self._reading():
            if np_histogram is None:
                given = to_numpy(sequence)
                values = given[np.isfinite(given)] if given.dtype.kind == "f" else given.astype(np.int64)
                self._left_out = given.size - values.size
                if self._left_out and not values.size:
                    raise InvalidRecord("its values are all NaN or infinite; look for the cause of that")
                try:
                    np_histogram = np.histogram(values, num_bins)
                except ValueError:  # float32 has too few numbers between close extremes, as of a new layer's scales
                    np_histogram = np.histogram(values.astype(np.float64), num_bins)
            counts, edges = (to_numpy(part).astype(np.float64) for part in np_histogram)
            if counts.ndim != 1 or edges.shape != (len(counts) + 1,) or (np.diff(edges) <= 0).any() or counts.min() < 0:
                raise InvalidRecord("np_histogram is not counts and rising edges, with one more edge than counts")
            self.histogram, self.bins = counts.tolist(), edges.tolist()

    def send(self, run: Run, key: str, step: int, ranks: Ranks) -> None:
        if self._left_out:
            cause = "values that are NaN or infinite"
            once.warn(key, cause, f"the histogram {key!r:.80} leaves out {self._left_out} {cause}, at step {step}.")
        counts = np.array(self.histogram)
        if (counts != np.rint(counts)).any():  # densities keep their shape, as counts out of a million
            counts = np.rint(counts * (1e6 / counts.sum()))
        run.histogram(key, (counts, np.array(self.bins)), step, ranks=ranks)


class Audio(Media):
    """Samples with their rate, or a WAV file."""

    def __init__(self, data_or_path: Any, sample_rate: int | None = None, caption: str | None = None) -> None:
        with self._reading():
            if is_file(data_or_path):
                with as_path(data_or_path) as path:
                    self._samples, self._rate = read_audio(path)
            elif sample_rate is None:
                raise InvalidRecord("wandb.Audio has samples and no rate; pass sample_rate")
            else:
                self._samples, self._rate = to_numpy(data_or_path).copy(), sample_rate

    def send(self, run: Run, key: str, step: int, ranks: Ranks) -> None:
        run.audio(key, self._samples, step, sample_rate=self._rate, ranks=ranks)
