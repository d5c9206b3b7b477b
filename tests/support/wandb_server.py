"""Enough of W&B's API, on loopback, for the real client to log a run online. Faults can be switched on and off."""

import base64
import gzip
import json
import re
import sys
import threading
import time
import urllib.parse
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789abcdef0123456789abcdef01234567"


@dataclass
class Run:
    fields: dict = field(default_factory=dict)
    """What the client said of the run: `project`, `displayName`, `groupName`, `tags`, ..."""
    lines: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    alerts: list = field(default_factory=list)
    """Each with its `title`, `text` and `severity`."""
    summary: dict = field(default_factory=dict)
    system: list = field(default_factory=list)
    """The rows of its System tab."""
    finished: bool = False
    exit_code: int | None = None
    preempted: bool = False

    @property
    def rows(self):
        return [json.loads(line) for _, line in sorted(self.lines.copy().items())]

    @property
    def config(self):
        config = json.loads(self.fields.get("config") or "{}")
        return {name: entry["value"] for name, entry in config.items() if name != "_wandb"}

    def series(self, key):
        return [(row["global_step"], row[key]) for row in self.rows if key in row]

    def media(self, key):
        """`(training step, content)` pairs. The content is None while the file has not been uploaded."""
        return [(step, self.files.get(value["path"])) for step, value in self.series(key)]


class Server(ThreadingHTTPServer):
    """Use it in a `with`, and put `.environment` in the exporter's. `.runs` maps an id to a `Run`.

    `.fault` is None or a function of the request's kind ("graphql", "stream" or "upload") that returns an HTTP
    status, "drop" to cut the connection, or None to let it through; it may sleep. `.faults` counts those given.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY, "WANDB_ERROR_REPORTING": "false"}
        self.runs, self.artifacts, self.fault, self.faults = {}, {}, None, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # Killed clients leave broken pipes.
            super().handle_error(request, client_address)

    @property
    def run(self):
        (only,) = self.runs.values()
        return only

    def graphql(self, operation, variables):
        if operation == "UpsertBucket":
            name = variables.get("name") or variables["id"]
            run = self.runs.setdefault(name, Run())
            run.fields |= {key: value for key, value in variables.items() if value is not None}
            return {"upsertBucket": {"bucket": self._bucket(name), "inserted": True}}
        if operation == "RunResumeStatus" and variables["name"] in self.runs:
            return {
                "model": {"id": "p", "name": "p", "entity": {"name": "me"}, "bucket": self._bucket(variables["name"])}
            }
        if operation == "CreateRunFiles":
            name = variables["run"]
            files = [{"name": file, "uploadUrl": self._upload_url(name, file)} for file in variables["files"]]
            return {"createRunFiles": {"runID": name, "uploadHeaders": [], "files": files}}
        if operation == "NotifyScriptableRunAlert":
            self.runs[variables["runName"]].alerts.append(variables)
            return {"notifyScriptableRunAlert": {"success": True}}
        if operation in ("Viewer", "GetViewer"):
            return {"viewer": {"id": "u", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}}
        return self._artifact(operation, variables)

    def _upload_url(self, run, file):
        return f"{self.url}/upload/{run}/{urllib.parse.quote(file)}"

    def _bucket(self, name):
        run = self.runs[name]
        tail = [run.lines[max(run.lines)]] if run.lines else []
        return {
            "id": name,
            "name": name,
            "displayName": run.fields.get("displayName", name),
            "config": run.fields.get("config", "{}"),
            "project": {"id": "p", "name": run.fields.get("project", "p"), "entity": {"id": "e", "name": "me"}},
            "historyLineCount": len(run.lines),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "historyTail": json.dumps(tail),
            "eventsTail": "[]",
            "summaryMetrics": json.dumps(run.summary),
            "tags": run.fields.get("tags", []),
            "wandbConfig": '{"t": 1}',
        }

    def _artifact(self, operation, variables):
        artifact = {"id": f"a{time.monotonic_ns()}", "digest": "d", "state": "PENDING", "artifactSequence": {}}
        if operation == "ArtifactType":
            return {"project": None}
        if operation == "CreateArtifact":
            return {"createArtifact": {"artifact": artifact}}
        if operation == "CreateArtifactManifest":
            file = {"id": "f", "uploadUrl": self._upload_url("-", artifact["id"]), "uploadHeaders": []}
            return {"createArtifactManifest": {"artifactManifest": {"id": "m", "file": file}}}
        if operation == "CreateArtifactFiles":
            names = [file["name"] for file in variables["input"]["artifactFiles"]]
            nodes = [{"uploadUrl": self._upload_url("-", n), "uploadHeaders": [], "artifact": artifact} for n in names]
            return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
        if operation == "CommitArtifact":
            return {"commitArtifact": {"artifact": artifact}}
        return {}

    def stream(self, name, body):
        run = self.runs[name]
        if history := body.get("files", {}).get("wandb-history.jsonl"):
            run.lines.update(enumerate(history["content"], history["offset"]))
        if summary := body.get("files", {}).get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        run.system += map(json.loads, body.get("files", {}).get("wandb-events.jsonl", {}).get("content", ()))
        run.finished = bool(body.get("complete"))
        run.exit_code = body.get("exitcode")
        run.preempted |= bool(body.get("preempting"))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        kind = "upload" if self.command == "PUT" else "graphql" if self.path.startswith("/graphql") else "stream"
        fault = self.server.fault and self.server.fault(kind)
        if kind != "upload" and not self._has_key():
            fault = 401
        self.server.faults += bool(fault)
        if fault == "drop":
            self.close_connection = True
        elif fault:
            self._reply(fault, {"errors": [{"message": self.responses[fault][0]}]})
        elif kind == "upload":
            name, file = urllib.parse.unquote(self.path).split("/", 3)[2:]
            (self.server.artifacts if name == "-" else self.server.runs[name].files)[file] = body
            self._reply(200, {})
        elif kind == "stream":
            self.server.stream(self.path.split("/")[-2], json.loads(body))
            self._reply(200, {"exitcode": None, "limits": {}})
        else:
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])
            self._reply(200, {"data": self.server.graphql(operation and operation[1], request.get("variables") or {})})

    do_PUT = do_POST

    def _has_key(self):
        given = self.headers.get("Authorization", "").partition(" ")[2]
        return given in (KEY, base64.b64encode(f"api:{KEY}".encode()).decode())

    def _reply(self, status, content):
        data = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
