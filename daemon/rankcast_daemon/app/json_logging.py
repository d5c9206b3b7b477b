"""The daemon's own log: one JSON object a line, on stderr."""

import json
import logging
import sys

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": round(record.created, 3), "level": record.levelname.lower(), "message": record.getMessage()}
        line |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure(level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.raiseExceptions = False
    logger = logging.getLogger("rankcast")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level.upper())
    sys.excepthook = lambda kind, error, trace: logger.error("the daemon has failed", exc_info=(kind, error, trace))
