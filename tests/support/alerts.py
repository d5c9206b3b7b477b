"""Alert events written by hand, and a hook on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rankcast_core.runfolder import events

SECRET_PATH = "/services/T0SECRET/B0SECRET/zzSECRETzz"
STACK = 'File "/home/me/private_model.py", line 41, in load\n    raise KeyError(name)'


def alert(id=1, message="rank 2 has train/loss = NaN", launch=1, time=1000.0, **fields):
    usual = {"kind": "nonfinite", "level": "error", "ranks": [2], "step": 137, "key": "train/loss", "detail": STACK}
    content = {"id": id, "message": message, "resolved": False} | usual | fields
    return {"kind": "alert", "launch": launch, "time": time, "alert": content}


def add(folder, *lines):
    folder.raw(b"".join(map(events.encode, lines)))


class Hook(ThreadingHTTPServer):
    """Use it in a `with`. `.posts` are the messages that it took, and `.asked` the paths of all requests.

    `.answer` is a function of the message that gives the status. It may wait for `.closing`.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{SECRET_PATH}"
        self.posts, self.asked, self.answer, self.closing = [], [], lambda _: 200, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that has given up leaves a broken pipe."""

    @property
    def texts(self):
        return [post["text"] for post in self.posts]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.asked.append(self.path)
        message = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status = self.server.answer(message) if self.headers["Content-Type"] == "application/json" else 415
        if status == 200:
            self.server.posts.append(message)
        self.send_response(status, f"about {self.path}")  # as servers do, in their error pages
        self.send_header("Location", f"{self.path}/moved")
        self.end_headers()

    do_GET = do_POST
