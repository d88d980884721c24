"""Read a trial's log. Redis holds the end of the log, and the artifact store holds the rest."""

import codecs
import time
from collections.abc import Generator, Iterator
from contextlib import suppress

from nasq.artifacts.base import MissingError
from nasq.artifacts.layout import AttemptId, architecture_digest
from nasq.client.connection import POLL_SECONDS, Connection
from nasq.errors import InputError, NasqError
from nasq.model.records import TrialRecord

_UPLOAD_WAIT_SECONDS = 5
"""When streaming a log, how long to wait for a part that the worker has not yet uploaded."""


def read_log(
    connection: Connection, job: str, trial: TrialRecord, attempt: int | None, rank: int, *, follow: bool
) -> Iterator[str]:
    """Yield the log of one rank of a trial, in pieces of text.

    `attempt` is by default the latest. With `follow`, keep yielding new output until that attempt ends, and
    then, if no `attempt` was given, continue with any later attempts.
    """
    _check_attempt_and_rank(connection, job, trial, attempt, rank)

    def one_attempt(number: int) -> Generator[str, None, bool]:
        """Yield one attempt's log, and return whether to continue with the next attempt."""

        def read_state() -> tuple[TrialRecord, tuple[bytes, int]]:
            read = connection.ledger.read
            return read.trial(job, trial.id) or trial, read.log_tail(job, trial.id, number, rank)

        reader = _LogReader(connection, trial, AttemptId(job, trial.id, number, rank))
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while True:
            if follow:
                latest, tail = connection.poll(read_state)
            else:
                latest, tail = read_state()
            growing = follow and latest.leased and latest.attempts == number
            yield from map(decoder.decode, reader.read(*tail, growing=growing))
            expects_more = latest.leased or (attempt is None and latest.state == "queued")
            if not follow or not expects_more or latest.attempts > number:
                return follow and attempt is None and latest.attempts > number
            time.sleep(POLL_SECONDS)

    number = attempt or max(trial.attempts, 1)
    while (yield from one_attempt(number)):
        number += 1
        yield f"\n[nasq: attempt {number}]\n"


def end_of_log(
    connection: Connection, job: str, trial: TrialRecord, attempt: int | None, rank: int, size: int
) -> tuple[str, int]:
    """Return about the last `size` bytes of a log as text, and the number of bytes before them."""
    _check_attempt_and_rank(connection, job, trial, attempt, rank)
    number = attempt or max(trial.attempts, 1)
    tail, end = connection.ledger.read.log_tail(job, trial.id, number, rank)
    skipped = max(end - size, 0)
    reader = _LogReader(connection, trial, AttemptId(job, trial.id, number, rank), skipped)
    return b"".join(reader.read(tail, end, growing=False)).decode(errors="replace"), skipped


def _check_attempt_and_rank(
    connection: Connection, job: str, trial: TrialRecord, attempt: int | None, rank: int
) -> None:
    if rank != 0:
        ranks = max(trial.ranks, connection.ledger.read.spec(job).stages()[trial.stage].replicas)
        if type(rank) is not int or not 0 <= rank < ranks:
            if ranks > 1:
                has = f"its ranks are 0 to {ranks - 1}"
            else:
                has = "it runs as one process, rank 0"
            raise InputError(f"trial {trial.id} has no rank {rank!r}; {has}")
    if attempt is not None and not 1 <= attempt <= trial.attempts:
        raise InputError(
            f"trial {trial.id} has no attempt {attempt}; its number of attempts is {trial.attempts}"
        )


class _LogReader:
    """An incremental reader of the log of one rank of an attempt, from byte `offset`."""

    def __init__(
        self, connection: Connection, trial: TrialRecord, attempt: AttemptId, offset: int = 0
    ) -> None:
        self._connection = connection
        self._attempt = attempt
        self._architecture = architecture_digest(trial.stage, trial.proposal)
        self._offset = offset
        self._gap_since: float | None = None

    def read(self, tail: bytes, end: int, growing: bool) -> Iterator[bytes]:
        """Yield the bytes that were written since the last call.

        `tail` is the end of the log, from Redis, and stops at offset `end`. Earlier bytes come from the
        artifact store, and a note replaces any that are missing there. If the log is still `growing`, the
        note comes only after the worker has had time to upload them.
        """
        start = end - len(tail)
        if start > self._offset or not self._connection.settings.uses_s3:  # a folder can be newer
            try:
                yield from self._read_stored()
            except NasqError as error:
                if start > self._offset:
                    yield f"[nasq: {error}]".encode()
                growing = False
        if start > self._offset and growing:
            self._gap_since = self._gap_since or time.monotonic()
            if time.monotonic() - self._gap_since < _UPLOAD_WAIT_SECONDS:
                return
        self._gap_since = None
        yield from self._unread_part(start, tail)

    def _read_stored(self) -> Iterator[bytes]:
        store, attempt = self._connection.artifacts, self._attempt
        for part in store.logs(attempt.job, attempt.trial, self._architecture):
            if part.log == attempt.log and part.end > self._offset:
                skip = max(self._offset - part.start, 0)
                with suppress(MissingError):  # the trial's files have just been deleted
                    yield from self._unread_part(part.start + skip, store.read(part.key, skip))

    def _unread_part(self, start: int, data: bytes) -> Iterator[bytes]:
        """Yield the bytes of `data` that have not been yielded yet. `data` begins at log offset `start`.

        If bytes are missing before `data`, first yield a note that says how many.
        """
        if not data or start + len(data) <= self._offset:
            return
        if start > self._offset:
            yield f"\n[nasq: {start - self._offset:,} bytes of the log are left out here]\n".encode()
        yield data[max(self._offset - start, 0) :]
        self._offset = start + len(data)
