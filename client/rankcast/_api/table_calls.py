"""The log calls for tables and confusion matrices."""

from typing import Any, SupportsIndex

from rankcast._api.recorder import Recorder
from rankcast._api.types import ClassNames, Ranks


class TableCalls:
    _recorder: Recorder

    def table(self, key: str, data: Any, step: SupportsIndex, *, ranks: Ranks = 0) -> bool:
        """Log a table. The rows of several ranks, and of several calls at one step, make one table in rank order.

            run.table("samples", {"prompt": prompts, "answer": answers, "reward": rewards}, step, ranks="all")

        Args:
            data: A mapping of columns, a list of row mappings, or a DataFrame. A column may be a tensor, and N,C,H,W
                is a picture in each row. A cell is a number, a text, a boolean, None, or a picture: H,W or C,H,W or
                H,W,C, a PIL image or a figure. A list or a mapping in a cell becomes its JSON text.
        """

        def encode(_: int | None) -> Any:
            from rankcast._encode.table import encode_table  # not at the top, to keep `import rankcast` light

            return encode_table(data)

        return self._recorder.parcel("table", key, step, ranks, encode)

    def confusion(
        self,
        key: str,
        prediction: Any,
        target: Any,
        step: SupportsIndex,
        *,
        class_names: ClassNames = None,
        num_classes: int | None = None,
        ignore_index: int | None = None,
        threshold: float | None = None,
        ranks: Ranks = "all",
    ) -> bool:
        """Log a confusion matrix. The counts of all calls and ranks at one step are summed, and then drawn.

            for x, y in loader:
                run.confusion("val/confusion", model(x), y, step, class_names=dataset.classes)

        Args:
            prediction: Class ids in the target's shape, scores N,C,... or N,...,C, or one binary score for each target.
            target: Class ids of any shape, or one-hot in the shape of the scores.
            class_names: A list, or a mapping from id to name.
            num_classes: The matrix's size, up to 4,096. By default it covers the names, the scores and the ids.
            ignore_index: A target that is not counted, as negative ones are not.
            threshold: For binary scores. By default 0.5 if they all lie in 0 to 1, else 0.
        """

        def encode(_: int | None) -> Any:
            from rankcast._encode.confusion import encode_confusion

            options = {"num_classes": num_classes, "ignore_index": ignore_index, "threshold": threshold}
            return encode_confusion(prediction, target, class_names, **options)

        return self._recorder.parcel("confusion", key, step, ranks, encode)
