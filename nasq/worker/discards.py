"""Removing the files of trials that are no longer leaders."""

import logging
from collections import deque
from contextlib import suppress

from nasq.errors import NasqError
from nasq.ticker import later
from nasq.worker.station import Station

log = logging.getLogger(__name__)

_CONFIRM_SECONDS = 5


class Discards:
    """Whatever is not confirmed within a minute, as after an error, the ledger gives out again."""

    def __init__(self, station: Station) -> None:
        self._station = station
        self._removed: deque[tuple[str, int]] = deque()

    def remove(self, trials: list[tuple[str, int]]) -> None:
        try:
            for job, trial in trials:
                self._station.artifacts.discard(job, trial)
                self._removed.append((job, trial))
                if len(self._removed) == 1:
                    later(_CONFIRM_SECONDS, self.confirm)
        except (NasqError, OSError) as error:
            log.warning("Files that are no longer wanted stay for now: %s", error)

    def confirm(self) -> None:
        removed = []
        with suppress(IndexError):
            while True:
                removed.append(self._removed.popleft())
        if removed:
            with suppress(NasqError):
                self._station.ledger.worker.discarded(self._station.member.store, removed)
