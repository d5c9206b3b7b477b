"""The errors that cross module boundaries. Each message names the cause and the cure."""


class InvalidRecord(ValueError):
    """A log call was given data that it cannot log. Raised to the caller only with `strict=True`."""


class FormatError(ValueError):
    """Stored or received bytes are not what their format promises."""


class NewerFormat(FormatError):
    """The data was written by a later rankcast."""

    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, and this rankcast reads up to version {known}; upgrade rankcast"
        )
