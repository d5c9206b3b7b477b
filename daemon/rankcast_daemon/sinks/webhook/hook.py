"""Posting to the operator's address, which is a secret.

A library's error or a server's answer may quote it. So errors here have words of their own, and no cause attached.
"""

import json
import re
import ssl
import threading
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from rankcast_core import env
from rankcast_core.timeouts import TIMEOUTS

_VARIABLE = env.WEBHOOK_URL.name
_ABOUT_THE_MESSAGE = (400, 413, 422)


class Hook:
    """Raises `OSError` if the variable does not hold an address."""

    def __init__(self) -> None:
        self._url = env.WEBHOOK_URL.text()
        if not self._url:
            raise OSError(
                f"{_VARIABLE} is not set; set it to the hook's address where the job, the shared daemon or this "
                "command is started, or leave the sink out"
            )
        if not _is_address(self._url):
            raise OSError(f"{_VARIABLE} is no web address; give https://host/path, with no spaces and no user name")
        # Unlike `build_opener`'s, this one follows no redirect and raises for no status.
        self._opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
            self._opener.add_handler(handler())

    def post(self, message: dict[str, Any]) -> None:
        """Raises `ValueError` if the hook refuses this message, and `OSError` for any other failure."""
        answers: list[int | str] = []
        # In a thread, because a socket's timeout covers neither looking up the host nor an answer that trickles.
        thread = threading.Thread(target=lambda: answers.append(self._ask(message)), daemon=True)
        thread.start()
        thread.join(TIMEOUTS.webhook_post)
        answer = answers[0] if answers else f"no answer in {TIMEOUTS.webhook_post:g} s"
        if isinstance(answer, str):
            raise OSError(f"the hook cannot be reached ({answer}); check the network and {_VARIABLE}")
        if answer in _ABOUT_THE_MESSAGE:
            raise ValueError(f"the hook answered {answer}; check that {_VARIABLE} takes Slack's format")
        if 300 <= answer < 400:
            raise OSError(f"the hook answered {answer}, and no redirect is followed; give {_VARIABLE} the last address")
        if not 200 <= answer < 300:
            raise OSError(f"the hook answered {answer}; if that lasts, check {_VARIABLE}")

    def _ask(self, message: dict[str, Any]) -> int | str:
        """The status, or why there is none."""
        headers = {"Content-Type": "application/json", "User-Agent": "rankcast"}
        try:
            request = urllib.request.Request(self._url, json.dumps(message).encode(), headers)
            with self._opener.open(request, timeout=2 * TIMEOUTS.webhook_post) as reply:
                return int(reply.status)
        except Exception as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            words = getattr(cause, "reason" if isinstance(cause, ssl.SSLError) else "strerror", None)
            return str(words or type(cause).__name__)


def _is_address(url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and re.fullmatch("[!-~]+", url) is not None
