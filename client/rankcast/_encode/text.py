"""The payload of `text`: one array `text`, in UTF-8."""

import numpy as np

from rankcast._encode.arrays import Array, Payload
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord


def encode_text(value: object) -> Payload:
    if isinstance(value, list | tuple) and all(isinstance(line, str) for line in value):
        value = "\n\n".join(value)
    if not isinstance(value, str):
        raise InvalidRecord(f"the text is a {type(value).__name__}; pass a str as the second argument")
    if len(value) > limits.TEXT_BYTES or len(content := value.encode(errors="backslashreplace")) > limits.TEXT_BYTES:
        raise InvalidRecord("the text is past the limit of 16 MiB; log a part of it")
    return Payload({}, {"text": [Array(np.frombuffer(content, np.uint8), "uint8")]})
