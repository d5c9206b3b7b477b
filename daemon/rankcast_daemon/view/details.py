"""What the page asks about a run only when it is to be shown: its summary, and the evidence of what went wrong."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rankcast_core.runfolder import alerts
from rankcast_core.runfolder.summary import summarise
from rankcast_daemon.sinks.gallery import run_rows
from rankcast_daemon.view.listing import read_manifest
from rankcast_daemon.view.replies import json_reply
from rankcast_daemon.view.runs import Runs


def routes(runs: Runs) -> list[Route]:
    def summary_of(run: str) -> dict[str, Any]:
        def build() -> dict[str, Any]:
            contents = runs.contents(run, keep=False)
            flat = run_rows.flat_summary(summarise(contents.curves, contents.about))
            return dict(pair for pairs in flat.values() for pair in pairs)

        return runs.cached(run, "summary", build)

    def summaries(request: Request) -> Response:
        found: list[dict[str, Any]] = []
        for run in request.query_params.getlist("run"):
            try:
                found.append({"summary": summary_of(run)})
            except (HTTPException, OSError, ValueError) as error:
                found.append({"summary": {}, "problem": getattr(error, "detail", str(error))})
        return json_reply(found)

    def details(request: Request) -> Response:
        run = request.query_params["run"]
        folder, contents = runs.folder(run), runs.contents(run)
        kept = [
            run_rows.kept_value(it.path, it.picture, it.rank, folder)
            | {"key": key, "step": it.step, "launch": it.launch}
            for key, batches in contents.kept.items()
            for it in batches
            if run_rows.is_batch(it.path)
        ]
        return json_reply(
            {
                "health": read_manifest(folder).health(),
                "alerts": list(map(run_rows.alert_value, alerts.in_order(contents.alerts))),
                "kept": list({(it["launch"], it["url"]): it for it in kept}.values()),
                "environment": contents.environment,
                "damaged": contents.damaged,
            }
        )

    return [Route("/summaries", summaries), Route("/details", details)]
