"""Send the notices that wait in the ledger, to the jobs' own URLs and to the coordinator's."""

import hashlib
import logging
import threading
import time
from contextlib import suppress

from nasq._util.retry import retry_while_unreachable
from nasq.errors import NasqError
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.jobs import Notice
from nasq.notices.text import NoticeText, compose
from nasq.notices.urls import send

log = logging.getLogger(__name__)

_PAUSE_IN_LEASES = 2
"""The shortest time after which a notice is tried again, by this coordinator or another."""
_CLOSE_SECONDS = 10


class Notifier:
    """Sends each notice once to each URL, each on its own thread, so that a URL that is down delays nothing.

    `urls` get the notices of every job. The ledger records each delivery, so another coordinator, or this one
    after a restart, repeats only the sends that failed.
    """

    def __init__(self, ledger: Ledger, fleet: str, urls: list[str], lease_seconds: float) -> None:
        self._ledger = ledger
        self._fleet = fleet
        self._urls = urls
        self._pause = _PAUSE_IN_LEASES * lease_seconds
        self._sending: dict[tuple[str, str, str], threading.Thread] = {}

    def send_due(self) -> None:
        """Start to send the notices that are due. Calls must not overlap."""
        # Before reading the ledger, so that every send is either under way or recorded in what is read.
        self._sending = {key: thread for key, thread in self._sending.items() if thread.is_alive()}
        for notice in self._ledger.notices.take(self._fleet, self._pause):
            with suppress(NoSuchJob):
                self._start_sends(notice)

    def close(self) -> None:
        """Send the last notices, and wait a few seconds for them."""
        with suppress(NasqError):
            self.send_due()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._sending.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def _start_sends(self, notice: Notice) -> None:
        urls = [*(url.get_secret_value() for url in notice.urls), *self._urls]
        unsent = {_digest(url): url for url in urls if _digest(url) not in notice.sent.split()}
        if not unsent:
            self._ledger.notices.finish(notice)
            return
        summary, spec = self._ledger.read.summary(notice.job), self._ledger.read.spec(notice.job)
        text = compose(notice, summary, spec.metric.name, self._ledger.confirmation.finalists(summary, spec))
        for digest, url in unsent.items():
            key = (notice.job, notice.name, digest)
            if key not in self._sending:
                self._sending[key] = threading.Thread(
                    target=self._send, args=[notice, url, text, list(unsent)], daemon=True
                )
                self._sending[key].start()

    def _send(self, notice: Notice, url: str, text: NoticeText, wanted: list[str]) -> None:
        if not send(url, *text):
            service = url.partition(":")[0]
            log.warning(
                "A %s:// URL did not take a notice, which will be tried again: %s", service, text.title
            )
            return
        with suppress(NoSuchJob):
            retry_while_unreachable(
                lambda: self._ledger.notices.note_sent(notice, _digest(url), wanted), pause=0.1
            )


def _digest(url: str) -> str:
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
