"""A Redis URL, in the spellings that redis-py and Celery each insist on."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

from nasq.errors import InputError

_FORMS = "redis://:PASSWORD@HOST:PORT/DB, rediss://... or unix:///PATH"


@dataclass(frozen=True)
class Address:
    for_redis: str = field(repr=False)
    for_celery: str = field(repr=False)
    shown: str
    """Without the user, the password or the query."""
    host: str | None = None

    @classmethod
    def parse(cls, url: str) -> "Address":
        # No part of a malformed URL is echoed: any of it may be the password.
        malformed = InputError(
            f"the Redis URL is not of the form {_FORMS}; in a password, write / ? # @ as %2F %3F %23 %40"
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
            where = f"{parts.netloc}{parts.path}"
            return cls(
                f"unix://{where}?db={database}", f"redis+socket://{where}?virtual_host={database}", parts.path
            )
        database = parts.path.strip("/") or query.pop("db", "0")
        if parts.scheme not in ("redis", "rediss") or not parts.hostname or not database.isdecimal():
            raise malformed
        if parts.scheme == "rediss":
            query.setdefault("ssl_cert_reqs", "required")  # Celery's broker checks nothing by default
        full = f"{parts.scheme}://{parts.netloc}/{database}" + (f"?{urlencode(query)}" if query else "")
        return cls(full, full, f"{parts.hostname}:{port or 6379}", parts.hostname)
