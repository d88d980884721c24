"""Check Apprise URLs, and send to them. The URLs hold secrets, so nothing here shows or logs one."""

import logging
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from nasq.errors import InputError

Level = Literal["success", "warning", "failure"]

_EXAMPLES = "such as slack://TOKENS, mailto://USER:PASSWORD@HOST, ntfy://TOPIC or jsons://HOST/PATH"


def check_urls(urls: list[str], place: str) -> None:
    """Raise InputError unless Apprise knows how to send to each URL. `place` says where they were given."""
    for number, url in enumerate(urls, 1):
        with _unlogged_apprise() as apprise:
            if apprise.Apprise.instantiate(url) is not None:
                continue
            if len(urls) > 1:
                which = f"URL {number} of {len(urls)}"
            else:
                which = "the URL"
            raise InputError(f"{place}: {which} {_what_is_wrong(url, apprise.plugins.N_MGR)}")


def send(url: str, title: str, body: str, level: Level) -> bool:
    """Send a notice as plain text, and return whether it was accepted. This can block for some seconds."""
    with _unlogged_apprise() as apprise:
        services = apprise.Apprise(asset=apprise.AppriseAsset(app_id="nasq", app_desc="nasq"))
        return bool(
            services.add([url]) and services.notify(body, title, notify_type=level, body_format="text")
        )


def _what_is_wrong(url: str, known_schemes: Container[str]) -> str:
    scheme = re.match(r"([a-z0-9]+)://", url.lower())
    if not scheme:
        return f"does not start with the name of a service; give one of Apprise's URLs, {_EXAMPLES}"
    if scheme[1] in ("http", "https"):
        webhook = scheme[1].replace("http", "json")
        return (
            f"is not the address of a known service; for a plain webhook, write {webhook}:// for {scheme[0]}"
        )
    if scheme[1] not in known_schemes:
        return f"names a service that Apprise does not know; give one of its URLs, {_EXAMPLES}"
    return f"is not a valid {scheme[0]} URL, or needs a package that is missing; see Apprise's documentation"


@contextmanager
def _unlogged_apprise() -> Iterator[Any]:
    """Yield the `apprise` module with its log turned off, since that hides only some of a URL's tokens."""
    import apprise  # slow to import

    def drop(record: logging.LogRecord) -> bool:
        return False

    logging.getLogger("apprise").addFilter(drop)
    try:
        yield apprise
    finally:
        logging.getLogger("apprise").removeFilter(drop)
