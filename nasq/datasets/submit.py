"""Store the data of one submit, and record in the store that its job uses it."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from nasq.artifacts.base import ArtifactStore, MissingError
from nasq.datasets.leases import Lease
from nasq.datasets.objects import DataObjects, Parts, Use
from nasq.datasets.source import Source
from nasq.datasets.sweep import schedule_sweeps, sweep_if_due
from nasq.datasets.upload import Upload
from nasq.errors import InputError, NasqError
from nasq.spec.data import StoredData

_LONGEST_SUBMIT_SECONDS = 7 * 24 * 3600
"""The use of a job's first data waits for its ledger while the job's other data is sent."""


class Submit:
    """The data of one submit or update. Get one from `submitting`."""

    def __init__(self, objects: DataObjects, lease: Lease, job: str, ledger: str) -> None:
        self._objects, self._lease, self._job, self._ledger = objects, lease, job, ledger
        self._token = secrets.token_hex(4)
        self._uses: set[str] = set()

    def send(self, source: Source, advance: Callable[[int], None]) -> tuple[StoredData, int]:
        """Store some data. Return its digest, and the number of bytes that had to be sent."""
        try:
            upload = Upload(self._objects, source, advance)
            stored = upload.run()
            if not self._use(stored.digest, upload.parts):
                raise NasqError("a part of it was deleted from the artifact store meanwhile; submit again")
        except BaseException:
            self.withdraw()
            raise
        return stored, upload.sent

    def reuse(self, digest: str) -> bool:
        """Use data that was sent earlier. Return False if the store does not have all of it."""
        parts, is_whole = self._objects.parts_of({digest})
        return is_whole and self._use(digest, parts)

    def confirm(self) -> None:
        """Note that the job is in its ledger. If this fails, the uses still hold."""
        with suppress(NasqError, OSError):
            for name in self._uses:
                self._objects.uses.write(name)

    def withdraw(self) -> None:
        """Delete the uses, since the job will not be stored. The data stays a while for the next submit."""
        with suppress(NasqError, OSError):
            self._objects.uses.remove(self._uses)

    def _use(self, digest: str, parts: Parts) -> bool:
        """Record a use, and return whether the data is there. From then on no sweep deletes it.

        The lease has kept sweeps away, unless it expired while this process was suspended or cut off.
        """
        name = str(Use(self._job, digest, self._token))
        self._objects.uses.write(name, self._ledger.encode())
        self._uses.add(name)
        self._lease.wait_for_sweeps()
        return self._objects.has(parts)


@contextmanager
def submitting(store: ArtifactStore, job: str, ledger: str) -> Iterator[Submit]:
    """Yield a `Submit`. The block sends the data, and then stores the job in the ledger with that name.

    After an error that leaves open whether the job was stored, its uses stay for `forget_uses_without_job`.
    """
    objects = DataObjects(store)
    with Lease(objects, "upload") as lease:
        schedule_sweeps(objects)
        lease.wait_for_sweeps()
        submit = Submit(objects, lease, job, ledger)
        try:
            yield submit
        except InputError:
            submit.withdraw()
            raise
        submit.confirm()
    with suppress(NasqError, OSError):
        sweep_if_due(objects)


def forget_uses_without_job(store: ArtifactStore, ledger: str, has_job: Callable[[str], bool]) -> None:
    """Delete the uses of submits to one ledger that failed or were killed. Their data is then a leftover."""
    uses = DataObjects(store).uses
    for each in list(uses.files()):
        use = Use.named(each.name)
        if use and each.size and time.time() - each.modified > _LONGEST_SUBMIT_SECONDS:
            with suppress(MissingError):
                if uses.read(each.name) == ledger.encode() and not has_job(use.job):
                    uses.remove([each.name])
