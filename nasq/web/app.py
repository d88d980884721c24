"""The dashboard's server and routes.

A page polls its own URL with `?news=CURSOR` added, and gets its new content as JSON (a `PageUpdate`). The
cursor identifies the last update that the page received.
"""

import socket
from collections.abc import Callable
from functools import lru_cache
from itertools import chain, islice
from urllib.parse import parse_qsl, quote

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from nasq.client.client import client_on
from nasq.client.connection import Connection
from nasq.client.download import outputs
from nasq.client.job import Job
from nasq.errors import InputError, NasqError, UnreachableError
from nasq.web.auth import AuthMiddleware
from nasq.web.feed import JobFeed
from nasq.web.prometheus import render_metrics
from nasq.web.render import PageUpdate, assets, page
from nasq.web.views.job import job_page, job_update, report
from nasq.web.views.overview import overview_update
from nasq.web.views.trial import trial_update

_FEEDS_KEPT = 8


class Dashboard:
    """The dashboard's request handlers. `app` is the Starlette application that routes to them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._feed = lru_cache(_FEEDS_KEPT)(lambda job, server_run: JobFeed(connection, job))
        self._assets = assets()
        trial = "/jobs/{job}/trials/{trial}"
        routes = {
            "/": self._overview,
            "/metrics": self._metrics,
            "/static/{name}": self._asset,
            "/jobs/{job}": self._job_page,
            "/jobs/{job}/report": self._report,
            trial: self._trial_page,
            f"{trial}/log": self._log,
            f"{trial}/file": self._file,
        }
        self.app = Starlette(
            routes=[Route(path, endpoint) for path, endpoint in routes.items()],
            exception_handlers=dict.fromkeys((NasqError, OSError, HTTPException), _error_response),
        )

    def _overview(self, request: Request) -> Response:
        self._connection.clean_up_dead_fleets()
        update = overview_update(self._connection, _number(request, "page") or 1)
        if _wants_update(request):
            return _as_json(update)
        return HTMLResponse(page("overview", update, title="Jobs"))

    def _metrics(self, request: Request) -> Response:
        self._connection.clean_up_dead_fleets()
        return Response(render_metrics(self._connection), media_type=CONTENT_TYPE_LATEST)

    def _asset(self, request: Request) -> Response:
        path = self._assets.get(request.path_params["name"])
        if not path:
            raise HTTPException(404)
        response = FileResponse(path, stat_result=path.stat())
        if request.headers.get("if-none-match") == response.headers["etag"]:
            return Response(status_code=304)
        return response

    def _job_page(self, request: Request) -> Response:
        feed = self._feed(self._job(request).id, self._connection.ledger.read.server_run())
        if _wants_update(request):
            return _as_json(job_update(feed, request.query_params["news"]))
        return HTMLResponse(job_page(feed))

    def _report(self, request: Request) -> Response:
        job = self._job(request).id
        return HTMLResponse(report(self._connection, job), headers=_attachment(f"nasq-{job}.html"))

    def _trial_page(self, request: Request) -> Response:
        job, (trial, attempt, rank) = self._job(request), _trial_attempt_and_rank(request)
        update = trial_update(self._connection, job, trial, attempt, rank)
        if _wants_update(request):
            return _as_json(update)
        return HTMLResponse(page("trial", update, title=f"Trial {trial}", job=job))

    def _log(self, request: Request) -> Response:
        trial, attempt, rank = _trial_attempt_and_rank(request)
        return PlainTextResponse(self._job(request).logs(trial, attempt, rank or 0))

    def _file(self, request: Request) -> Response:
        job = self._job(request)
        trial = job.trial(_trial_attempt_and_rank(request)[0])
        # A file's name need not be valid UTF-8.
        path = dict(parse_qsl(request.url.query, errors="surrogateescape")).get("path", "")
        for file in outputs(self._connection, job.id, trial):
            if file.path == path:
                pieces = file.pieces()
                first = list(islice(pieces, 1))  # so that an error is raised before the response starts
                headers = _attachment(path.rpartition("/")[2])
                return StreamingResponse(chain(first, pieces), 200, headers, "application/octet-stream")
        raise InputError(f"trial {trial.id} has no file {path!r}")

    def _job(self, request: Request) -> Job:
        self._connection.clean_up_dead_fleets()
        return client_on(self._connection).job(request.path_params["job"])


def serve(
    connection: Connection, address: str, port: int, auth: str | None, ready: Callable[[], None]
) -> None:
    """Serve the dashboard until a signal stops it. `ready` is called once the port is open."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family)
    except (OSError, TypeError) as error:
        cause = str(error).partition("] ")[2].partition(" (while")[0] or error
        raise InputError(f"cannot listen on {address}, port {port}: {cause}") from None
    app = AuthMiddleware(Dashboard(connection).app, auth)
    config = uvicorn.Config(app, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=2)
    with listener:
        ready()
        uvicorn.Server(config).run([listener])


def _wants_update(request: Request) -> bool:
    return "news" in request.query_params


def _as_json(update: PageUpdate) -> Response:
    return Response(update.as_json(), media_type="application/json")


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, errors='replace')}"}


def _trial_attempt_and_rank(request: Request) -> tuple[int, int | None, int | None]:
    return _number(request, "trial") or 0, _number(request, "attempt"), _number(request, "rank")


def _number(request: Request, name: str) -> int | None:
    """Parse a path or query parameter as a whole number. Return None if it is absent."""
    text = request.path_params.get(name, request.query_params.get(name))
    if text is None:
        return None
    if not (text.isdecimal() and len(text) < 12):
        raise InputError(f"{name}: expected a whole number, not {text!r:.40}")
    return int(text)


def _error_response(request: Request, error: Exception) -> Response:
    """Turn an error into a response: plain text for a page's polling request or `/metrics`, else HTML."""
    if isinstance(error, HTTPException):
        status, text = error.status_code, error.detail
    elif isinstance(error, InputError):
        status, text = 404, str(error)
    elif isinstance(error, UnreachableError):
        status, text = 503, str(error)
    else:
        status, text = 409, str(error)
    if _wants_update(request) or request.url.path == "/metrics":
        return PlainTextResponse(text.encode(errors="replace"), status)
    update = PageUpdate({}, final=status != 503)
    html = page("problem", update, title="Not available", text=text, retries=not update.final)
    return HTMLResponse(html, status)
