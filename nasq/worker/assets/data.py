"""Fetch jobs' data into NASQ_HOME, once for all the workers of a machine."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.filesize import decimal

from nasq.datasets.fetch_process import fetch_in_process
from nasq.datasets.local_copy import LocalCopy
from nasq.errors import NasqError
from nasq.model.members import Member
from nasq.settings import Settings
from nasq.spec.data import StoredData
from nasq.spec.job import NasJobSpec
from nasq.spec.resources import data_asset
from nasq.worker.assets.cache import AssetCache
from nasq.worker.assets.provider import Prepared, ShowProgress, Wanted

_UNFINISHED_SECONDS = 24 * 3600
_CPU_SHARE = 0.02
"""How much of one core the checks of one copy may take."""
_SECONDS_BETWEEN_CHECKS = 1


class DataProvider:
    """The `Provider` of data."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cache = AssetCache(settings.home / "data", unfinished_seconds=_UNFINISHED_SECONDS)

    def prepare(self, wanted: Wanted, worker: Member, in_use: ExitStack, show: ShowProgress) -> Prepared:
        name, stored = next(
            (name, data.stored)
            for name, data in wanted.spec.data.items()
            if data.stored and data_asset(data.stored.digest) == wanted.asset
        )
        copy = self.hold(name, stored, in_use, show)
        watcher = _Watcher(copy)
        in_use.callback(watcher.stop)
        return Prepared(str(copy.path()), lambda: watcher.is_intact)

    def hold(self, name: str, stored: StoredData, in_use: ExitStack, show: ShowProgress) -> LocalCopy:
        """Return an intact copy of some data, fetched if need be, which stays until `in_use` closes."""

        def fetch(folder: Path) -> None:
            self._cache.evict(stored.size)
            fetch_in_process(
                self._settings,
                stored.digest,
                folder,
                lambda done: show(f"{name}, {_share(done, stored.size)}"),
            )

        def is_intact(folder: Path) -> bool:
            return LocalCopy(folder).is_intact(lambda: show(f"{name}, checking its copy"))

        show(name)  # while another worker of this machine fetches it
        self._cache.hold(stored.digest, in_use, fetch, is_intact)
        return LocalCopy(self._cache.folder / stored.digest)

    def is_intact(self, stored: StoredData) -> bool:
        """Look at every file of a copy now. A slot may call this."""
        return LocalCopy(self._cache.folder / stored.digest).is_intact(lambda: None)

    def evict(self) -> None:
        self._cache.evict()


@contextmanager
def fetched_data(
    settings: Settings, spec: NasJobSpec, show: ShowProgress = lambda progress: None
) -> Iterator[dict[str, str]]:
    """Yield the path on this machine of each data that a job has sent, by name. It is fetched if need be."""
    provider, paths = DataProvider(settings), {}
    with ExitStack() as in_use:
        for name, data in spec.data.items():
            if data.stored:
                try:
                    paths[name] = str(provider.hold(name, data.stored, in_use, show).path())
                except NasqError as error:
                    raise type(error)(f"data.{name}: cannot fetch it: {error}") from None
        yield paths


class _Stopped(Exception):
    """Ends a check of a copy that is no longer in use."""


class _Watcher:
    """Checks a copy again and again in a thread, slowly, until it is found damaged."""

    def __init__(self, copy: LocalCopy) -> None:
        self.is_intact = True
        self._copy = copy
        self._stopped = threading.Event()
        self._cpu_seconds = 0.0
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        with suppress(_Stopped):
            while self.is_intact:
                self._pause(_SECONDS_BETWEEN_CHECKS)
                self.is_intact = self._copy.is_intact(self._pause)

    def _pause(self, extra_seconds: float = 0) -> None:
        used = time.thread_time() - self._cpu_seconds
        self._cpu_seconds += used
        if self._stopped.wait(used / _CPU_SHARE + extra_seconds):
            raise _Stopped


def _share(done: int, total: int) -> str:
    """Write two sizes as in `1.2 of 2.0 GB`."""
    number, unit = decimal(total).split()
    return f"{float(number.replace(',', '')) * done / max(total, 1):.1f} of {number} {unit}"
