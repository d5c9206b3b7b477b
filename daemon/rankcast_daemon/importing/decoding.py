"""A file's bytes as text with plain line ends."""

import json
import re

_NOT_TEXT = (
    ((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), "a workbook or an archive; save the sheet as CSV, or unpack it"),
    ((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"), "compressed; unpack it first"),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), "a pickle, which is never opened; write it as JSON"),
)
_FENCED = re.compile(r"\s*```\w*[ \t]*(\n.*\n)[ \t]*```\s*", re.DOTALL)


def decode(content: bytes, encoding: str | None) -> str:
    """Raises `ValueError`. Line numbers stay those of the file."""
    for signatures, what in _NOT_TEXT:
        if content.startswith(signatures):
            raise ValueError(f"it is {what}")
    try:
        text = content.decode(encoding or json.detect_encoding(content))
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a text encoding; try utf-8, cp1252 or shift_jis") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cure = "if this is a CSV or JSON file, save it as UTF-8 or name its encoding, as in --encoding cp1252"
        raise ValueError(f"line {line} is not {error.encoding} text; {cure}") from None
    if re.search("[0-9]\0[\t\n\r ,.;|]\0", text):  # read on, its first name would be garbled
        raise ValueError("it is not UTF-8 text; save it as UTF-8, or name its encoding, as in --encoding utf-16-le")
    text = re.sub("\r+\n|\r", "\n", text).replace("\ufeff", "").replace("\0", "").rstrip("\x1a")
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if not text.strip():
        raise ValueError("it is empty")
    return text
