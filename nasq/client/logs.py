"""Reading a log from its tail in the ledger, and from the artifact store for what comes before that."""

import codecs
import time
from collections.abc import Generator, Iterator
from contextlib import suppress

from nasq.artifacts.base import MissingError
from nasq.artifacts.layout import Attempt
from nasq.client.connection import POLL_SECONDS, Connection
from nasq.errors import InputError, NasqError
from nasq.ledger.records import TrialRecord

_UPLOAD_SECONDS = 5
"""How long a follower waits for a piece that a worker has not yet stored."""


def read_log(
    connection: Connection, job: str, trial: TrialRecord, attempt: int | None, rank: int, *, follow: bool
) -> Iterator[str]:
    """With `follow` and no `attempt`, the log goes on into the attempts after the latest."""
    _check(connection, job, trial, attempt, rank)

    def one_attempt(number: int) -> Generator[str, None, bool]:
        """Returns whether to go on to the next."""

        def look() -> tuple[TrialRecord, tuple[bytes, int]]:
            read = connection.ledger.read
            return read.trial(job, trial.id) or trial, read.log_tail(job, trial.id, number, rank)

        reader = _Reader(connection, Attempt(job, trial.id, number, rank))
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while True:
            now, tail = connection.poll(look) if follow else look()
            yield from map(
                decoder.decode, reader.read(*tail, growing=follow and now.leased and now.attempts == number)
            )
            expects_more = now.leased or (attempt is None and now.state == "queued")
            if not follow or not expects_more or now.attempts > number:
                return follow and attempt is None and now.attempts > number
            time.sleep(POLL_SECONDS)

    number = attempt or max(trial.attempts, 1)
    while (yield from one_attempt(number)):
        number += 1
        yield f"\n[nasq: attempt {number}]\n"


def end_of_log(
    connection: Connection, job: str, trial: TrialRecord, attempt: int | None, rank: int, size: int
) -> tuple[str, int]:
    """About its last `size` bytes, and how many come before them."""
    _check(connection, job, trial, attempt, rank)
    number = attempt or max(trial.attempts, 1)
    tail, end = connection.ledger.read.log_tail(job, trial.id, number, rank)
    reader = _Reader(connection, Attempt(job, trial.id, number, rank), skipped := max(end - size, 0))
    return b"".join(reader.read(tail, end, growing=False)).decode(errors="replace"), skipped


def _check(connection: Connection, job: str, trial: TrialRecord, attempt: int | None, rank: int) -> None:
    if rank != 0:
        ranks = max(trial.ranks, connection.ledger.read.spec(job).stages()[trial.stage].replicas)
        if type(rank) is not int or not 0 <= rank < ranks:
            has = f"its ranks are 0 to {ranks - 1}" if ranks > 1 else "it runs as one process, rank 0"
            raise InputError(f"trial {trial.id} has no rank {rank!r}; {has}")
    if attempt is not None and not 1 <= attempt <= trial.attempts:
        raise InputError(f"trial {trial.id} has no attempt {attempt}; it has made {trial.attempts}")


class _Reader:
    def __init__(self, connection: Connection, attempt: Attempt, offset: int = 0) -> None:
        self._connection = connection
        self._attempt = attempt
        self._offset = offset
        self._gap_since: float | None = None

    def read(self, tail: bytes, end: int, growing: bool) -> Iterator[bytes]:
        """What was written since the last call. `tail` is the log's last bytes up to offset `end`."""
        start = end - len(tail)
        if start > self._offset or not self._connection.settings.uses_s3:  # a folder may be ahead
            try:
                yield from self._stored()
            except NasqError as error:
                if start > self._offset:
                    yield f"[nasq: {error}]".encode()
                growing = False
        if start > self._offset and growing:
            self._gap_since = self._gap_since or time.monotonic()
            if time.monotonic() - self._gap_since < _UPLOAD_SECONDS:
                return
        self._gap_since = None
        yield from self._new(start, tail)

    def _stored(self) -> Iterator[bytes]:
        store, attempt = self._connection.artifacts, self._attempt
        for part in store.logs(attempt.job, attempt.trial):
            if part.log == attempt.log and part.end > self._offset:
                skip = max(self._offset - part.start, 0)
                with suppress(MissingError):  # its trial has just been discarded
                    yield from self._new(part.start + skip, store.read(part.key, skip))

    def _new(self, start: int, data: bytes) -> Iterator[bytes]:
        if not data or start + len(data) <= self._offset:
            return
        if start > self._offset:
            yield f"\n[nasq: {start - self._offset:,} bytes of the log are left out here]\n".encode()
        yield data[max(self._offset - start, 0) :]
        self._offset = start + len(data)
