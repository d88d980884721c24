"""Fetch jobs' data into NASQ_HOME, once for all the workers of a machine."""

from contextlib import ExitStack

from nasq.model.members import Member
from nasq.settings import Settings
from nasq.worker.assets.cache import AssetCache
from nasq.worker.assets.provider import Prepared, ShowProgress, Wanted


class DataProvider:
    """The `Provider` of data."""

    def __init__(self, settings: Settings) -> None:
        self._cache = AssetCache(settings.home / "data")

    def prepare(self, wanted: Wanted, worker: Member, in_use: ExitStack, show: ShowProgress) -> Prepared:
        raise NotImplementedError

    def evict(self) -> None:
        self._cache.evict()
