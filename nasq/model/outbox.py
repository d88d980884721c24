"""The Celery messages and other work that a ledger command leaves to its caller."""

from nasq.model.base import FrozenModel, Items, JobRef
from nasq.spec.job import StageName
from nasq.spec.stages import Priority

COORDINATOR_QUEUE = "nasq.coordinator"


class ChordRef(JobRef):
    """The Celery chord with which a round was fired."""

    round: int
    chord: str


class Header(ChordRef):
    """A train trial's place among the parallel tasks of a chord."""

    index: int


class Delivery(JobRef):
    """A trial's Celery message."""

    trial: int
    stage: StageName
    queue: str = COORDINATOR_QUEUE
    """The coordinator gets those that no worker must run, and reports their states to Celery and Flower."""
    priority: Priority | None = None
    """Its priority in a shared queue."""
    rank: int = 0


class Chord(ChordRef):
    """A round to publish."""

    header: Items[Delivery]


class Outbox(FrozenModel):
    """The work that a ledger command leaves to its caller, such as Celery messages to publish or remove.

    The caller does this work by passing the outbox to `OutboxRunner.apply`.
    """

    withdrawn: Items[Delivery] = []
    """Messages to remove from their queues. It does no harm if a worker reads one first."""
    deliveries: Items[Delivery] = []
    chord: Chord | None = None
    dropped_chords: Items[str] = []
    advance: JobRef | None = None
    """A job that needs the coordinator."""
    undecided: str | None = None
    """A job with a round whose best trials are not yet chosen. It makes no search trials until they are."""
    place: bool = False
    """Whether a pending trial may now have room."""

    @property
    def is_routine(self) -> bool:
        """Whether the outbox can be applied in the background, while the worker reads its next message.

        That is so if none of the outbox's trials should get the slot that was just freed.
        """
        others = self.withdrawn or self.chord or self.dropped_chords or self.place or self.undecided
        return not others and all(each.priority == Priority.NORMAL for each in self.deliveries)
