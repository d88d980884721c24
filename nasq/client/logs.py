"""Reading a log from its files, and from its tail in the ledger where the files are out of reach."""

import codecs
import time
from collections.abc import Generator, Iterator

from nasq.artifacts import AttemptFiles
from nasq.client.connection import POLL_SECONDS, Connection
from nasq.errors import InputError
from nasq.ledger.records import TrialRecord


def read_log(
    connection: Connection, job: str, trial: TrialRecord, attempt: int | None, rank: int, *, follow: bool
) -> Iterator[str]:
    """With `follow` and no `attempt`, the log goes on into the attempts after the latest."""
    if rank != 0:
        ranks = max(trial.ranks, connection.ledger.read.spec(job).stages()[trial.stage].replicas)
        if type(rank) is not int or not 0 <= rank < ranks:
            has = f"its ranks are 0 to {ranks - 1}" if ranks > 1 else "it runs as one process, rank 0"
            raise InputError(f"trial {trial.id} has no rank {rank!r}; {has}")
    if attempt is not None and not 1 <= attempt <= trial.attempts:
        raise InputError(f"trial {trial.id} has no attempt {attempt}; it has made {trial.attempts}")

    def one_attempt(number: int) -> Generator[str, None, bool]:
        """Returns whether to go on to the next."""

        def look() -> tuple[TrialRecord, tuple[bytes, int]]:
            read = connection.ledger.read
            return read.trial(job, trial.id) or trial, read.log_tail(job, trial.id, number, rank)

        reader = _Reader(connection.artifacts.of(job, trial.id, number, rank))
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while True:
            now, tail = connection.poll(look) if follow else look()
            yield from map(decoder.decode, reader.read(*tail))
            expects_more = now.leased or (attempt is None and now.state == "queued")
            if not follow or not expects_more or now.attempts > number:
                return follow and attempt is None and now.attempts > number
            time.sleep(POLL_SECONDS)

    number = attempt or max(trial.attempts, 1)
    while (yield from one_attempt(number)):
        number += 1
        yield f"\n[nasq: attempt {number}]\n"


class _Reader:
    def __init__(self, files: AttemptFiles) -> None:
        self._files = files
        self._offset = 0

    def read(self, tail: bytes, end: int) -> Iterator[bytes]:
        """What was written since the last call. `tail` is the log's last bytes up to offset `end`."""
        for start, path in sorted(self._files.log_parts().items()):
            with path.open("rb") as file:
                file.seek(max(self._offset - start, 0))
                yield from self._new(start + file.tell(), file.read())
        yield from self._new(end - len(tail), tail)

    def _new(self, start: int, data: bytes) -> Iterator[bytes]:
        if not data or start + len(data) <= self._offset:
            return
        if start > self._offset:
            yield f"\n[nasq: {start - self._offset:,} bytes of the log are left out here]\n".encode()
        yield data[max(self._offset - start, 0) :]
        self._offset = start + len(data)
