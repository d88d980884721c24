"""Parse a Redis URL, and write it in the forms that redis-py and Celery each need."""

from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from nasq.errors import InputError

_FORMS = "redis://:PASSWORD@HOST:PORT/DB, rediss://... or unix:///PATH"


@dataclass(frozen=True)
class RedisUrl:
    """A Redis URL in three forms. Only `shown` is safe to print, since the others may hold the password."""

    for_redis: str = field(repr=False)
    for_celery: str = field(repr=False)
    shown: str
    """The host and port, or the socket's path."""
    host: str | None = None

    @classmethod
    def parse(cls, url: str) -> "RedisUrl":
        # No part of a malformed URL is echoed: any of it may be the password.
        malformed = InputError(
            f"the Redis URL is not of the form {_FORMS}; "
            "in a password, write / ? # @ [ ] as %2F %3F %23 %40 %5B %5D"
        )
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise malformed from None
        query = dict(parse_qsl(parts.query))
        if "@" in parts.query or parts.fragment:
            raise malformed
        if parts.scheme in ("unix", "redis+socket") and parts.path and not parts.hostname:
            database = query.get("db", query.get("virtual_host", "0"))
            if not database.isdecimal():
                raise malformed
            where = _credentials(parts, query) + quote(unquote(parts.path))
            return cls(
                f"unix://{where}?db={database}", f"redis+socket://{where}?virtual_host={database}", parts.path
            )
        database = parts.path.strip("/") or query.pop("db", "0")
        if parts.scheme not in ("redis", "rediss") or not parts.hostname or not database.isdecimal():
            raise malformed
        if parts.scheme == "rediss":
            query.setdefault("ssl_cert_reqs", "required")  # Celery's broker checks nothing by default
        where = _credentials(parts, query) + parts.netloc.rpartition("@")[2]
        if ";" in where:
            raise malformed
        query.pop("decode_responses", None)  # the ledger holds bytes too
        # Celery knows no other options.
        tls = {name: value for name, value in query.items() if name.startswith("ssl_")}
        for_redis = for_celery = f"{parts.scheme}://{where}/{database}"
        if query:
            for_redis += f"?{urlencode(query)}"
        if tls:
            for_celery += f"?{urlencode(tls)}"
        return cls(for_redis, for_celery, f"{parts.hostname}:{port or 6379}", parts.hostname)


def _credentials(parts: SplitResult, query: dict[str, str]) -> str:
    """Return `USER:PASSWORD@` with every special character escaped, and take both out of `query`.

    redis-py accepts most characters as they are, but Celery reads `;` as the start of a second URL.
    """
    user_in_query, password_in_query = query.pop("username", ""), query.pop("password", "")
    user = unquote(parts.username or "") or user_in_query
    password = unquote(parts.password or "") or password_in_query
    if user or password:
        return f"{quote(user, safe='')}:{quote(password, safe='')}@"
    return ""
