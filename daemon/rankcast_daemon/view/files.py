"""A run's own files. Only pictures, clips and sounds are shown. Anything else is a download, which cannot run."""

import os
import stat
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from rankcast_daemon.view.runs import Runs

_SHOWN = {
    ".png": "image/png",
    ".gif": "image/gif",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".webp": "image/webp",
    ".mp4": "video/mp4",
    ".wav": "audio/wav",
}


class _OpenFileResponse(FileResponse):
    """It sends the file that was checked, whatever has taken its name since."""

    def __init__(self, fd: int, name: str) -> None:
        kind = _SHOWN.get(Path(name).suffix.lower())
        super().__init__(
            f"/dev/fd/{fd}",
            headers={"cache-control": "private, no-cache"},
            media_type=kind or "application/octet-stream",
            filename=name,
            stat_result=os.fstat(fd),
            content_disposition_type="inline" if kind else "attachment",
        )
        self._fd = fd

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if Request(scope).headers.get("if-none-match") == self.headers["etag"]:
                same = {name: self.headers[name] for name in ("etag", "cache-control")}
                await Response(status_code=304, headers=same)(scope, receive, send)
            else:
                await super().__call__(scope, receive, send)
        finally:
            os.close(self._fd)


def open_below(root: Path, real: Path) -> int:
    """Open a plain file whose path has no links. Raises `OSError` if one has been put there meanwhile."""
    fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    for part in real.relative_to(root).parts:
        parent = fd
        try:
            fd = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise FileNotFoundError(f"{real.name} is not a plain file")
    return fd


def routes(runs: Runs) -> list[Route]:
    def file(request: Request) -> Response:
        path = request.path_params["path"]
        return _OpenFileResponse(open_below(runs.root, runs.file(request.query_params["run"], path)), Path(path).name)

    return [Route("/files/{path:path}", file)]
