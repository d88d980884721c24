"""Removing the files of trials that are no longer leaders."""

import logging
from collections import deque
from contextlib import suppress

from nasq._util.timer import later
from nasq.errors import NasqError
from nasq.worker.context import WorkerContext

log = logging.getLogger(__name__)

_CONFIRM_SECONDS = 5


class ArtifactCollector:
    """Whatever is not confirmed within a minute, as after an error, the ledger gives out again."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._removed: deque[tuple[str, int]] = deque()

    def remove(self, trials: list[tuple[str, int]]) -> None:
        try:
            for job, trial in trials:
                self._context.artifacts.discard(job, trial)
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
                self._context.ledger.worker.discarded(self._context.member.store, removed)
