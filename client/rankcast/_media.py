"""The log calls whose values travel as parcels. Each only says how to build its cargo; `Run._log` does the rest."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, SupportsIndex

from rankcast import _pictures, _values
from rankcast._arrays import Cargo
from rankcast._types import Ranks
from rankcast_core.errors import InvalidRecord

Mode = Literal["rgb", "rgba", "channels", "mask", "labels", "heatmap", "flow", "flow_middlebury"]
ValueRange = tuple[float, float] | Literal["image", "batch"] | None
Across = int | Literal["square"]
FileName = str | os.PathLike[str] | None
ClassNames = Sequence[str] | Mapping[int, str] | None
BatchKey = int | str | Callable[[Any], Any]


class MediaCalls:
    _others: frozenset[int]
    """The valid ranks but this one."""
    _layouts: dict[str, str]
    """The layout inferred for each key."""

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
        """Call `build` with this rank's share of `max_images`, if it takes part, and copy the cargo.

        `call` is the value and every option, for `_repeat` to recognise next time.
        """
        raise NotImplementedError

    def _repeat(self, key: str, value: Any, step: Any, options: tuple[Any, ...]) -> bool | None:
        """Log a call that is just like the key's last one, or return None."""
        return None

    def _takes_part(self, key: str, ranks: Ranks) -> bool:
        raise NotImplementedError

    def _reject(self, key: str, error: Exception) -> bool:
        raise NotImplementedError

    def histogram(
        self, key: str, values: Any, step: SupportsIndex, *, bins: int | str | Sequence[float] = 64, ranks: Ranks = 0
    ) -> bool:
        """Log the distribution of a tensor of any shape, or of several in a list. Several ranks' values are pooled.

        `bins` is a count, rising edges, or one of numpy's methods such as "auto". NaN and infinity are counted beside
        the bins.

            run.histogram("grad", [p.grad for p in model.parameters()], step)
        """
        if type(ranks) is int and ranks in self._others:
            return False
        options = "histogram", ranks, bins
        if (done := self._repeat(key, values, step, options)) is not None:
            return done
        return self._log(
            "histogram", key, step, ranks, partial(_values.histogram, values, bins), None, (values, options)
        )

    def text(self, key: str, text: str | Sequence[str], step: SupportsIndex, *, ranks: Ranks = 0) -> bool:
        """Log a text of up to 16 MiB.

        A list's items, and several ranks' texts, are joined with blank lines.

            run.text("sample", tokenizer.decode(ids), step)
        """
        if type(ranks) is int and ranks in self._others:
            return False
        return self._log("text", key, step, ranks, lambda _: _values.text(text))

    def images(
        self,
        key: str,
        batch: Any,
        step: SupportsIndex,
        *,
        layout: str | None = None,
        value_range: ValueRange = None,
        mode: Mode = "rgb",
        max_images: int | None = None,
        nrow: Across = 8,
        padding: int = 2,
        pad_value: float = 0,
        scale: float = 1,
        captions: Any = None,
        tracks: Any = None,
        boxes: Any = None,
        path: FileName = None,
        ranks: Ranks = 0,
    ) -> bool:
        """Log a grid of images. Several ranks' batches are gathered into one grid, in rank order.

            run.images("output", x, step, value_range=(-1, 1), max_images=8)

        Args:
            batch: N,C,H,W or C,H,W or H,W; the same with channels last; N,H,W; a PIL image; or a list of any sizes.
            layout: The axes by name, such as "NHWC", where the shape misleads. K is several views of one sample.
            value_range: What is black and white: (low, high), or the extremes of each "image" or of the "batch".
                By default 0 to 1 for floats and masks, 0 to 65535 for uint16, and 0 to 255 for other integers.
            mode: "rgb", "rgba", "channels" (a grey tile each); for (N,)H,W "mask", "labels" or "heatmap"; for
                (N,)2,H,W or (N,)H,W,2 in pixels "flow" or "flow_middlebury".
            max_images: Copy only the first so many. Ranks share them equally.
            nrow: Images across, or "square".
            padding: Pixels between and around the images.
            pad_value: The grey of the padding, from 0 to 1.
            scale: Resize each image by nearest neighbour.
            captions: One text or number for each image, shown under it.
            tracks: Points, (N,)(T,)S,3 as x, y and visibility, or S,2 if all are visible.
            boxes: For each image K,4 as x0, y0, x1, y1, or a mapping with "boxes" and perhaps "labels" and "scores".
            path: The file's name inside the run folder.
        """
        if type(ranks) is int and ranks in self._others:
            return False
        given = mode, value_range, nrow, padding, pad_value, scale, path
        options = "images", ranks, max_images, layout, given, captions, tracks, boxes
        if (done := self._repeat(key, batch, step, options)) is not None:
            return done
        request = _pictures.Request(batch, given, layout, options[-3:], False, ranks, key, self._layouts)
        return self._log("images", key, step, ranks, request.cargo, max_images, (batch, options))

    def video(
        self,
        key: str,
        clips: Any,
        step: SupportsIndex,
        *,
        fps: float = 4,
        format: Literal["gif", "mp4"] = "gif",
        layout: str | None = None,
        value_range: ValueRange = None,
        mode: Mode = "rgb",
        max_images: int | None = None,
        nrow: Across = 8,
        padding: int = 2,
        pad_value: float = 0,
        scale: float = 1,
        captions: Any = None,
        tracks: Any = None,
        boxes: Any = None,
        path: FileName = None,
        ranks: Ranks = 0,
    ) -> bool:
        """Log one clip, T,C,H,W, or a grid of clips, N,T,C,H,W. A list may hold clips, or the frames of one clip.

            run.video("rollout", frames, step, fps=10, tracks=points)

        The options of `images` apply to each clip. `tracks` are (N,)T,S,3 and trail their paths; a clip's `boxes` are
        K,4 or T,K,4. `format="mp4"` needs the extra `rankcast[mp4]`; TensorBoard gets a GIF either way.
        """
        if type(ranks) is int and ranks in self._others:
            return False
        given = mode, value_range, nrow, padding, pad_value, scale, path, fps, format
        options = "video", ranks, max_images, layout, given, captions, tracks, boxes
        if (done := self._repeat(key, clips, step, options)) is not None:
            return done
        request = _pictures.Request(clips, given, layout, options[-3:], True, ranks, key, self._layouts)
        return self._log("video", key, step, ranks, request.cargo, max_images, (clips, options))

    def segmentation(
        self,
        key: str,
        images: Any,
        step: SupportsIndex,
        *,
        prediction: Any = None,
        target: Any = None,
        class_names: ClassNames = None,
        num_classes: int | None = None,
        ignore_index: int | None = None,
        threshold: float | None = None,
        layout: str | None = None,
        value_range: ValueRange = None,
        mode: Mode = "rgb",
        max_images: int | None = None,
        nrow: Across = 1,
        padding: int = 2,
        pad_value: float = 0,
        scale: float = 1,
        captions: Any = None,
        tracks: Any = None,
        boxes: Any = None,
        path: FileName = None,
        ranks: Ranks = 0,
    ) -> bool:
        """Log images beside their target and predicted masks, with a legend. The options of `images` apply.

            run.segmentation("val/masks", x, step, prediction=logits, target=y, class_names=["sky", "road"])

        Args:
            prediction: Class ids (N,H,W or N,1,H,W integers), scores or one-hot (N,C,H,W), or one float channel of
                binary scores. Any size: it is resized to the image.
            target: The same.
            class_names: A list, or a mapping from id to name.
            num_classes: Tells which axis of the scores holds the classes, and gives a hint about ids past it.
            ignore_index: An id shown as "ignored", as negative ids are.
            threshold: For binary scores. By default 0.5 if they lie in 0 to 1, else 0.
            nrow: Samples across.
        """
        if type(ranks) is int and ranks in self._others:
            return False
        from rankcast import _segmentation

        given = (
            mode,
            value_range,
            nrow,
            padding,
            pad_value,
            scale,
            path,
            None,
            None,
            num_classes,
            ignore_index,
            threshold,
        )
        request = _pictures.Request(images, given, layout, (captions, tracks, boxes), False, ranks, key, self._layouts)
        build = partial(_segmentation.cargo, request, {"target": target, "prediction": prediction}, class_names)
        return self._log("segmentation", key, step, ranks, build, max_images)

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
        if type(ranks) is int and ranks in self._others:
            return False
        return self._log("overview", key, step, ranks, lambda _: _pictures.overview(keys, path))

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
        if type(ranks) is int and ranks in self._others:
            return False
        return self._log("audio", key, step, ranks, lambda _: _values.audio(waveform, sample_rate, path))

    def figure(self, key: str, figure: Any, step: SupportsIndex, *, path: FileName = None, ranks: Ranks = 0) -> bool:
        """Log a matplotlib figure, or a list of them.

        It is drawn on the calling thread, and is left open.

            run.figure("confusion", fig, step)
        """
        if type(ranks) is int and ranks in self._others:
            return False
        from rankcast import _figure

        return self._log("images", key, step, ranks, lambda _: _figure.cargo(figure, path))

    def graph(self, model: Any, example_input: Any = None, *, ranks: Ranks = 0) -> bool:
        """Log a model's graph and a summary of its modules, by running it once on the calling thread.

        `example_input` is a tensor, a tuple of arguments or a mapping of keyword arguments. The model and the random
        state are left as they were. Without an input, or if the model cannot be run, the graph is its module tree.

            run.graph(model, torch.zeros(1, 3, 224, 224))
        """
        if type(ranks) is int and ranks in self._others:
            return False

        def build(share: int | None) -> Cargo:
            if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
                raise InvalidRecord(f"the model is a {type(model).__name__}; pass a torch.nn.Module")
            from rankcast import _graph

            return _graph.cargo(model, example_input)

        return self._log("graph", "graph", 0, ranks, build)

    def preview(
        self,
        key: str,
        loader: Iterable[Any],
        *,
        batches: int = 1,
        input_key: BatchKey = 0,
        target_key: BatchKey | None = 1,
        show_labels: bool = True,
        class_names: ClassNames = None,
        max_images: int | None = None,
        step: SupportsIndex = 0,
        ranks: Ranks = 0,
    ) -> bool:
        """Log a loader's first batches as `{key}_batch{i}`: eight across, each image in its own range, with its label.

        `input_key` and `target_key` pick from a batch by index, by name or with a function. The global random state is
        restored, so training sees the batches that it would have seen. Returns whether every batch was accepted.

            run.preview("train", loader, class_names=dataset.classes)
        """
        if (type(ranks) is int and ranks in self._others) or not self._takes_part(key, ranks):
            return False
        from rankcast import _preview

        accepted: list[bool] = []
        shown = _preview.first_batches(loader, batches, input_key, target_key if show_labels else None, class_names)
        with contextlib.closing(shown):
            while True:
                try:
                    inputs, labels = next(shown)
                except StopIteration:
                    return all(accepted)
                except Exception as error:
                    return self._reject(key, error)
                options: dict[str, Any] = {"value_range": "image", "captions": labels, "max_images": max_images}
                accepted.append(self.images(f"{key}_batch{len(accepted)}", inputs, step, ranks=ranks, **options))
