"""Run the dashboard's HTTP server."""

import socket
from collections.abc import Callable

import uvicorn

from nasq.client.connection import Connection
from nasq.errors import InputError
from nasq.web.app import Dashboard
from nasq.web.auth import AuthMiddleware


def serve(
    connection: Connection, address: str, port: int, auth: str | None, ready: Callable[[], None]
) -> None:
    """Serve the dashboard until a signal stops it. `ready` is called once the port is open."""
    try:
        listener = socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
    except (OSError, TypeError) as error:
        cause = str(error).partition("] ")[2].partition(" (while")[0] or error
        raise InputError(f"cannot listen on {address}, port {port}: {cause}") from None
    app = AuthMiddleware(Dashboard(connection).app, auth)
    config = uvicorn.Config(app, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=2)
    with listener:
        ready()
        uvicorn.Server(config).run([listener])
