"""How the server answers with JSON."""

from starlette.responses import Response

from rankcast_daemon.sinks.gallery.rows import strict_json


def json_reply(value: object) -> Response:
    """NaN and the infinities become the strings that `events.jsonl` uses for them."""
    return Response(strict_json(value), media_type="application/json")
