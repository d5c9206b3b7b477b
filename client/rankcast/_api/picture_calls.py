"""The log calls that share the options of `images`. Each hands a `Request` to the `Recorder`."""

import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, SupportsIndex

from rankcast._api.recorder import Recorder
from rankcast._api.types import (
    Across,
    BatchKey,
    BoxFormat,
    BoxUnits,
    ClassNames,
    FileName,
    Mode,
    Origin,
    PerChannel,
    Planes,
    Ranks,
    ValueRange,
)
from rankcast._encode.arrays import Payload
from rankcast._encode.pictures.images import Request
from rankcast._encode.pictures.preview import first_batches
from rankcast._encode.pictures.segmentation import encode_segmentation
from rankcast_core.schema.pictures import NEWER_LAYOUTS

_NEWER_PICTURES = 2


class PictureCalls:
    _recorder: Recorder

    def images(
        self,
        key: str,
        batch: Any,
        step: SupportsIndex,
        *,
        layout: str | None = None,
        planes: Planes = None,
        value_range: ValueRange = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        mode: Mode = "rgb",
        origin: Origin = "upper",
        max_images: int | None = None,
        nrow: Across = 8,
        padding: int = 2,
        pad_value: float = 0,
        scale: float = 1,
        captions: Any = None,
        tracks: Any = None,
        boxes: Any = None,
        target_boxes: Any = None,
        box_format: BoxFormat = "xyxy",
        box_units: BoxUnits = "pixels",
        class_names: ClassNames = None,
        keypoints: Any = None,
        skeleton: Any = None,
        path: FileName = None,
        ranks: Ranks = 0,
    ) -> bool:
        """Log a grid of images. Several ranks' batches are gathered into one grid, in rank order.

            run.images("output", x, step, value_range=(-1, 1), max_images=8)

        Args:
            batch: N,C,H,W or C,H,W or H,W; the same with channels last; N,H,W; a PIL image; or a list of any sizes.
            layout: The axes by name, such as "NHWC", where the shape misleads. K is several views of one sample,
                and D the depth of a volume, as in "NCDHW".
            planes: Which of a volume's planes to copy and show: indexes along D, or a mapping from "D", "H" or "W" to
                indexes. By default the "middle" one along each of the three.
            value_range: What is black and white: (low, high), or the extremes of each "image" or of the "batch".
                By default 0 to 1 for floats and masks, 0 to 65535 for uint16, and 0 to 255 for other integers.
            mean: With `std`, undoes a normalisation: floats are shown as `x * std + mean`. Each is one number, or
                one for each channel.
            origin: "lower" puts row 0 at the bottom, as for a spectrogram.
            mode: "rgb", "rgba", "channels" (a grey tile each); for (N,)H,W "mask", "labels" or "heatmap"; for
                (N,)2,H,W or (N,)H,W,2 in pixels "flow" or "flow_middlebury".
            max_images: Copy only the first so many. Ranks share them equally.
            nrow: Images across, or "square".
            padding: Pixels between and around the images.
            pad_value: The grey of the padding, from 0 to 1.
            scale: Resize each image by nearest neighbour.
            captions: One text or number for each image, shown under it.
            tracks: Points, (N,)(T,)S,3 as x, y and visibility, or S,2 if all are visible.
            boxes: For each image K,4, or a mapping with "boxes" and perhaps "labels" and "scores".
            target_boxes: The truth, in the same form. It is drawn striped, with its label below.
            box_format: Two corners ("xyxy"), or the size after a corner ("xywh") or after the centre ("cxcywh").
            box_units: "pixels", or "relative" for 0 to 1.
            class_names: For the boxes' labels: a list, or a mapping from id to name.
            keypoints: For each image P,J,3: the x, y and visibility of P people's J joints, or P,J,2.
            skeleton: The pairs of joints to join, counted from 0.
            path: The file's name inside the run folder.
        """
        recorder = self._recorder
        if type(ranks) is int and ranks in recorder.other_ranks:
            return type(key) is str and key not in recorder.skipped and recorder.skip(key)
        options = (
            "images", ranks, max_images, layout, planes, mode, value_range, origin, nrow, padding, pad_value, scale,
            path, captions, tracks, boxes, target_boxes, keypoints, box_format, box_units, skeleton,
            tuple(mean) if type(mean) is list else mean, tuple(std) if type(std) is list else std,
        )  # fmt: skip
        if (done := recorder.repeat(key, batch, step, options)) is not None:
            return done
        request = Request(
            batch, key, recorder.layouts, is_gather=not isinstance(ranks, int), planes=planes,
            mode=mode, value_range=value_range, nrow=nrow, padding=padding, pad_value=pad_value, scale=scale, path=path,
            layout=layout, mean=mean, std=std, origin=origin, captions=captions, tracks=tracks, class_names=class_names,
            boxes=boxes, target_boxes=target_boxes, box_format=box_format, box_units=box_units,
            keypoints=keypoints, skeleton=skeleton,
        )  # fmt: skip
        encode = partial(self._versioned, request, request.encode)
        return recorder.parcel("images", key, step, ranks, encode, max_images, (batch, options))

    def _versioned(self, request: Request, encode: Callable[[int | None], Payload], share: int | None) -> Payload:
        """Keeps a newer option from an older daemon. One that has not answered yet will refuse the parcel itself."""
        payload = encode(share)
        if request.newer:
            payload.options[NEWER_LAYOUTS] = payload.options.pop("layouts")
            if (stream := self._recorder.stream) is not None:
                stream.require_version(_NEWER_PICTURES, request.newer)
        return payload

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
        mean: PerChannel = None,
        std: PerChannel = None,
        mode: Mode = "rgb",
        origin: Origin = "upper",
        max_images: int | None = None,
        nrow: Across = 8,
        padding: int = 2,
        pad_value: float = 0,
        scale: float = 1,
        captions: Any = None,
        tracks: Any = None,
        boxes: Any = None,
        target_boxes: Any = None,
        box_format: BoxFormat = "xyxy",
        box_units: BoxUnits = "pixels",
        class_names: ClassNames = None,
        keypoints: Any = None,
        skeleton: Any = None,
        path: FileName = None,
        ranks: Ranks = 0,
    ) -> bool:
        """Log one clip, T,C,H,W, or a grid of clips, N,T,C,H,W. A list may hold clips, or the frames of one clip.

            run.video("rollout", frames, step, fps=10, tracks=points)

        The options of `images` apply to each clip. `tracks` are (N,)T,S,3 and trail their paths; a clip's `boxes` are
        K,4 or T,K,4, and its `keypoints` T,P,J,3 or T,J,3. `format="mp4"` needs the extra `rankcast[mp4]`; TensorBoard
        gets a GIF either way.
        """
        recorder = self._recorder
        if type(ranks) is int and ranks in recorder.other_ranks:
            return type(key) is str and key not in recorder.skipped and recorder.skip(key)
        options = (
            "video", ranks, max_images, layout, fps, format, mode, value_range, origin, nrow, padding, pad_value, scale,
            path, captions, tracks, boxes, target_boxes, keypoints, box_format, box_units, skeleton,
            tuple(mean) if type(mean) is list else mean, tuple(std) if type(std) is list else std,
        )  # fmt: skip
        if (done := recorder.repeat(key, clips, step, options)) is not None:
            return done
        request = Request(
            clips, key, recorder.layouts, is_gather=not isinstance(ranks, int), is_video=True, fps=fps, format=format,
            mode=mode, value_range=value_range, nrow=nrow, padding=padding, pad_value=pad_value, scale=scale, path=path,
            layout=layout, mean=mean, std=std, origin=origin, captions=captions, tracks=tracks, class_names=class_names,
            boxes=boxes, target_boxes=target_boxes, box_format=box_format, box_units=box_units,
            keypoints=keypoints, skeleton=skeleton,
        )  # fmt: skip
        encode = partial(self._versioned, request, request.encode)
        return recorder.parcel("video", key, step, ranks, encode, max_images, (clips, options))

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
        planes: Planes = None,
        value_range: ValueRange = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        mode: Mode = "rgb",
        origin: Origin = "upper",
        max_images: int | None = None,
        nrow: Across = 1,
        padding: int = 2,
        pad_value: float = 0,
        scale: float = 1,
        captions: Any = None,
        tracks: Any = None,
        boxes: Any = None,
        target_boxes: Any = None,
        box_format: BoxFormat = "xyxy",
        box_units: BoxUnits = "pixels",
        keypoints: Any = None,
        skeleton: Any = None,
        path: FileName = None,
        ranks: Ranks = 0,
    ) -> bool:
        """Log images beside their target and predicted masks, with a legend. The options of `images` apply.

            run.segmentation("val/masks", x, step, prediction=logits, target=y, class_names=["sky", "road"])

        Args:
            prediction: Class ids (N,H,W or N,1,H,W integers), scores or one-hot (N,C,H,W), or one float channel of
                binary scores. Any size: it is resized to the image. A volume's has D too.
            target: The same.
            class_names: A list, or a mapping from id to name.
            num_classes: Tells which axis of the scores holds the classes, and gives a hint about ids past it.
            ignore_index: An id shown as "ignored", as negative ids are.
            threshold: For binary scores. By default 0.5 if they lie in 0 to 1, else 0.
            nrow: Samples across.
        """
        request = Request(
            images, key, self._recorder.layouts, is_gather=not isinstance(ranks, int), planes=planes, has_masks=True,
            num_classes=num_classes, ignore_index=ignore_index, threshold=threshold,
            mode=mode, value_range=value_range, nrow=nrow, padding=padding, pad_value=pad_value, scale=scale, path=path,
            layout=layout, mean=mean, std=std, origin=origin, captions=captions, tracks=tracks, class_names=class_names,
            boxes=boxes, target_boxes=target_boxes, box_format=box_format, box_units=box_units,
            keypoints=keypoints, skeleton=skeleton,
        )  # fmt: skip
        encode = partial(encode_segmentation, request, {"target": target, "prediction": prediction})
        return self._recorder.parcel(
            "segmentation", key, step, ranks, partial(self._versioned, request, encode), max_images
        )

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
        mean: PerChannel = None,
        std: PerChannel = None,
        max_images: int | None = None,
        step: SupportsIndex = 0,
        ranks: Ranks = 0,
    ) -> bool:
        """Log a loader's first batches as `{key}_batch{i}`: eight across, each image in its own range, with its label.

        `input_key` and `target_key` pick from a batch by index, by name or with a function. The global random state is
        restored, so training sees the batches that it would have seen. With `mean` and `std`, as in `images`, the
        images have their true colours in place of their own ranges. Returns whether every batch was accepted.

            run.preview("train", loader, class_names=dataset.classes)
        """
        if not self._recorder.takes_part(key, ranks):
            return False
        accepted: list[bool] = []
        options: dict[str, Any] = {"mean": mean, "std": std, "max_images": max_images, "ranks": ranks}
        if mean is None and std is None:
            options["value_range"] = "image"
        shown = first_batches(loader, batches, input_key, target_key if show_labels else None, class_names)
        with contextlib.closing(shown):
            while True:
                try:
                    inputs, labels = next(shown)
                except StopIteration:
                    return all(accepted)
                except Exception as error:
                    return self._recorder.reject(key, error)
                accepted.append(self.images(f"{key}_batch{len(accepted)}", inputs, step, captions=labels, **options))
