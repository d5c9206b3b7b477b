"""wandb's errors, under their names."""


class Error(Exception):
    def __init__(self, message: str = "", *_: object) -> None:
        super().__init__(message)
        self.message = message


class CommError(Error):
    pass


class AuthenticationError(CommError):
    pass


class UsageError(Error):
    pass


class UnsupportedError(UsageError):
    """A part of wandb that rankcast does not have."""


class ConfigError(Error):
    pass
