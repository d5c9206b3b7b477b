"""The log calls whose values travel as parcels. Each hands its kind and its encoder to the `Recorder`.

A new kind needs one method like `text`. The longer ones also have a quick path for a repeated call.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Final, SupportsIndex

from rankcast._api.delivery import one_wait
from rankcast._api.picture_calls import PictureCalls
from rankcast._api.recorder import ALL
from rankcast._api.types import (
    FileName,
    LeftOut,
    Ranks,
)
from rankcast._encode import checks
from rankcast._encode.arrays import Payload
from rankcast._encode.audio import encode_audio
from rankcast._encode.histogram import WHOLE_TYPES, encode_histogram, find_shards, named
from rankcast._encode.pictures.figure import encode_figure
from rankcast._encode.pictures.images import encode_overview
from rankcast._encode.text import encode_text
from rankcast_core.errors import InvalidRecord

LEFT_OUT: Final = LeftOut(0)


class MediaCalls(PictureCalls):
    def histogram(
        self,
        key: str,
        values: Any,
        step: SupportsIndex,
        *,
        bins: int | str | Sequence[float] = 64,
        ranks: Ranks = LEFT_OUT,
    ) -> bool:
        """Log the distribution of a tensor of any shape, or of several in a list. Several ranks' values are pooled.

            run.histogram("grad", [p.grad for p in model.parameters()], step)

        Args:
            values: Also a mapping, for a histogram under each `key/name`, or numpy's pair of counts and edges.
            bins: A count, rising edges, or one of numpy's methods such as "auto". NaN and infinity are counted
                beside the bins.
            ranks: If left out, rank 0, or all ranks for a sharded DTensor. Replicas of a DTensor count once.
        """
        recorder, given = self._recorder, ranks
        if ranks is LEFT_OUT:
            ranks = 0
            if type(values) not in WHOLE_TYPES and "torch.distributed.tensor" in sys.modules:
                try:
                    values, has_shards = find_shards(values)
                except Exception as error:
                    return recorder.reject(key, error)
                ranks = ALL if has_shards else 0
        if type(ranks) is int and ranks in recorder.other_ranks:
            # A mapping is logged under other keys than its own.
            return (
                type(key) is str and key not in recorder.skipped and not hasattr(values, "keys") and recorder.skip(key)
            )
        options = "histogram", ranks, bins
        if (done := recorder.repeat(key, values, step, options)) is not None:
            return done
        if isinstance(values, Mapping):
            return recorder.takes_part(key, ranks) and self._histograms(key, values, step, bins=bins, ranks=given)
        encode = partial(
            encode_histogram, values, bins, recorder.rank, recorder.world_size, ranks, given is not LEFT_OUT
        )
        return recorder.parcel("histogram", key, step, ranks, encode, None, (values, options))

    def _histograms(self, key: str, mapping: Mapping[Any, Any], step: SupportsIndex, **options: Any) -> bool:
        try:
            items = list(named(checks.key(key), mapping))
        except Exception as error:
            return self._recorder.reject(key, error)
        accepted: dict[str, bool] = {}
        with one_wait(self._recorder):
            for name, item in items:
                if name in accepted:
                    self._recorder.reject(name, InvalidRecord("the call has a second tensor for this key; rename one"))
                else:
                    accepted[name] = self.histogram(name, item, step, **options)
        return any(accepted.values())

    def text(self, key: str, text: str | Sequence[str], step: SupportsIndex, *, ranks: Ranks = 0) -> bool:
        """Log a text of up to 16 MiB.

        A list's items, and several ranks' texts, are joined with blank lines.

            run.text("sample", tokenizer.decode(ids), step)
        """
        return self._recorder.parcel("text", key, step, ranks, lambda _: encode_text(text))

    def overview(
        self,
        key: str,
        step: SupportsIndex,
        *,
        keys: str | Iterable[str] | None = None,
        path: FileName = None,
        ranks: Ranks = 0,
    ) -> bool:
        """Log one labelled sheet of the pictures already logged at this step.

        `keys` chooses them; by default it takes all.

            run.overview("overview", step, keys=["input", "output"])
        """
        return self._recorder.parcel("overview", key, step, ranks, lambda _: encode_overview(keys, path))

    def audio(
        self,
        key: str,
        waveform: Any,
        step: SupportsIndex,
        *,
        sample_rate: int = 44100,
        path: FileName = None,
        ranks: Ranks = 0,
    ) -> bool:
        """Log S samples, or C,S or S,C with one or two channels, as floats in -1 to 1 or as PCM integers.

        The clips of a batch (N,S or N,C,S, or a list), and of several ranks, play one after another.

            run.audio("speech", waveform, step, sample_rate=16000)
        """
        return self._recorder.parcel("audio", key, step, ranks, lambda _: encode_audio(waveform, sample_rate, path))

    def figure(self, key: str, figure: Any, step: SupportsIndex, *, path: FileName = None, ranks: Ranks = 0) -> bool:
        """Log a matplotlib figure, or a list of them.

        It is drawn on the calling thread, and is left open.

            run.figure("confusion", fig, step)
        """
        return self._recorder.parcel("images", key, step, ranks, lambda _: encode_figure(figure, path))

    def graph(self, model: Any, example_input: Any = None, *, ranks: Ranks = 0) -> bool:
        """Log a model's graph and a summary of its modules, by running it once on the calling thread.

        `example_input` is a tensor, a tuple of arguments or a mapping of keyword arguments. The model and the random
        state are left as they were. Without an input, or if the model cannot be run, the graph is its module tree.

            run.graph(model, torch.zeros(1, 3, 224, 224))
        """

        def encode(share: int | None) -> Payload:
            if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
                raise InvalidRecord(f"the model is a {type(model).__name__}; pass a torch.nn.Module")
            from rankcast._encode.graph import encode_graph

            return encode_graph(model, example_input)

        return self._recorder.parcel("graph", "graph", 0, ranks, encode)
