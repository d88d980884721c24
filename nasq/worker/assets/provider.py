"""The interface through which a worker prepares one kind of asset."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nasq.model.jobs import ActiveJob
from nasq.model.members import Member
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.resources import Asset
from nasq.spec.trial import TrialJobSpec
from nasq.worker.host.probe import Tool

ShowProgress = Callable[[str], None]
"""Takes a phrase for `nasq show`, such as `photos, 1.2 of 2.0 GB`. It raises once no job needs the asset."""


class Wanted(NamedTuple):
    """An asset, and a stage of an active job that needs it."""

    asset: Asset
    job: ActiveJob
    stage: StageName
    spec: NasJobSpec

    @property
    def block(self) -> TrialJobSpec:
        return self.spec.stages()[self.stage]


@dataclass(frozen=True)
class Prepared:
    """An asset that trials can use."""

    value: Tool | str
    """What a trial needs to know: how to run an environment, or the path of data."""
    is_intact: Callable[[], bool]
    """Is called every few seconds, and must be quick. After False, the asset is prepared again."""
    is_complete: bool = True
    """If not, it is offered, and is prepared once more later. A test on full GPUs is put off in this way."""


class Provider(Protocol):
    """Prepares and evicts the assets of one kind. It runs in the worker's main process."""

    def prepare(self, wanted: Wanted, worker: Member, in_use: ExitStack, show: ShowProgress) -> Prepared:
        """Make an asset ready, and keep it from eviction until `in_use` closes. Each call has its own thread.

        Raises:
            UnreachableError: Redis or the artifact store is down, which is no fault of this machine's.
            NasqError: It cannot be prepared here. The message is shown to the job's user.
        """

    def evict(self) -> None:
        """Delete what no job has used for long, or all that is unused if the disk is nearly full."""
