"""The errors that cross module boundaries. Each message names the cause and the cure."""


class InvalidRecord(ValueError):
    """A log call was given data that it cannot log. The message has the key, the cause and the cure.

    A log call raises it only with `strict=True`, and otherwise warns.

        with pytest.raises(rankcast.InvalidRecord):
            rankcast.init("runs/test", strict=True).scalar("loss", "high", 0)
    """


class FormatError(ValueError):
    """Stored or received bytes are not what their format promises."""


class NewerFormat(FormatError):
    """The data was written by a later rankcast."""

    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, and this rankcast reads up to version {known}; upgrade rankcast"
        )
