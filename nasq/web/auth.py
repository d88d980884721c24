"""Authentication and security headers for the dashboard."""

import base64
import re
import secrets
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src data: blob:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class AuthMiddleware:
    """ASGI middleware that requires basic authentication, and adds the security headers.

    `auth` is `user:password`. With None, only requests whose Host is a loopback name are allowed.
    """

    def __init__(self, app: ASGIApp, auth: str | None) -> None:
        self._app = app
        self._token: bytes | None = None
        if auth:
            self._token = base64.b64encode(auth.encode(errors="surrogateescape"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Pages poll less often when their requests take longer.
                took = f"work;dur={1000 * (time.monotonic() - began):.1f}"
                # On Back, a browser shows any page that it has stored without asking whether it is current.
                if scope["path"].startswith("/static/"):
                    caching = "private, no-cache"
                else:
                    caching = "no-store"
                own = {"Server-Timing": took, "Cache-Control": caching}
                MutableHeaders(scope=message).update(_HEADERS | own)
            await send(message)

        respond = self._refusal(Headers(scope=scope)) or self._app
        await respond(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> Response | None:
        """Return the response that refuses a request, or None if the request is allowed."""
        if self._token is None:  # check Host, or any site could read the dashboard through DNS rebinding
            if _LOOPBACK.fullmatch(headers.get("host", "")):
                return None
            return PlainTextResponse("Open it as localhost, or set NASQ_DASHBOARD_AUTH=user:password", 403)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic" and secrets.compare_digest(token.encode("latin-1"), self._token):
            return None
        challenge = {"WWW-Authenticate": 'Basic realm="nasq", charset="UTF-8"'}
        return PlainTextResponse("The user and password are in NASQ_DASHBOARD_AUTH", 401, challenge)
