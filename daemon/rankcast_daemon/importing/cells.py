"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from typing import NamedTuple

UNITS = ("%", "it/s", "ms", "sec", "s", "min", "h", "MiB", "GiB", "MB", "GB", "dB", "W")
_BLANKS = frozenset({"", "-", "--", "–", "—", "na", "n/a", "<na>", "null", "none", "#n/a"})
_WRAPPED = re.compile(r"(?:tensor|array|np\.(?:float|int)\d+)\(\[?([^,\])]+)\]?(?:,[^()]*)?\)")
_WITH_UNIT = re.compile(rf"(.*\d) ?({'|'.join(UNITS)})")
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{groups} '’][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:[eE][-+]?[0-9]+)?"
    )
    for mark, groups in ((".", ","), (",", "."))
}
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_SPECIAL = {"nan": math.nan, "inf": math.inf, "infinity": math.inf, "∞": math.inf}


class Number(NamedTuple):
    """What a cell is worth with a decimal point, and with a decimal comma. None where it cannot be read so."""

    point: float | None
    comma: float | None
    unit: str = ""

    @property
    def ambiguous(self) -> bool:
        """As "1.234" and "1,234" are."""
        return self.point is not None and self.comma is not None and abs(self.point - self.comma) > 0


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _BLANKS)


def read_number(cell: object) -> Number | None:
    if isinstance(cell, float):
        return Number(cell, cell)
    if not isinstance(cell, str) or len(cell) > 400:
        return None
    if (match := _PLAIN.fullmatch(cell)) and len(match[1] or "") != 4:
        return Number(float(cell), None if match[1] else float(cell))
    text, unit = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-"), ""
    if match := _WRAPPED.fullmatch(text):
        text = match[1]
    elif match := _WITH_UNIT.fullmatch(text):
        text, unit = match[1], match[2]
    if match := re.fullmatch(r"\(([0-9.,]+)\)|([0-9.,]+)-", text):
        text = f"-{match[1] or match[2]}"
    if (special := _SPECIAL.get(text.lower().lstrip("+-"))) is not None:
        special = -special if text.startswith("-") else special
        return Number(special, special)
    point, comma = (
        float(re.sub(rf"[^-+0-9eE{mark}]", "", text).replace(mark, ".")) if form.fullmatch(text) else None
        for mark, form in _FORMS.items()
    )
    return None if point is None and comma is None else Number(point, comma, unit)
