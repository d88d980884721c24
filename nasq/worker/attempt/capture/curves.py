"""Compress a trial's learning curves when an attempt ends, so that Redis keeps little of them."""

import logging

from nasq.analysis.curves import by_metric, pack, pack_within
from nasq.errors import NasqError
from nasq.model.lease import Lease
from nasq.spec.objective import Points
from nasq.worker.attempt.artifact_sync import attempt_id
from nasq.worker.context import WorkerContext

log = logging.getLogger(__name__)

_MOST_LOOSE_POINTS = 128
"""Redis stores a hash of up to this many fields compactly, so fewer points are left as they are."""
_BYTES_IN_REDIS = 24_000


def pack_curves(context: WorkerContext, lease: Lease, points: Points) -> None:
    """Replace a trial's curves in the ledger with a compressed copy of `points`, which are all that it has.

    Curves that are still too large go to the artifact store, and the ledger keeps them downsampled.
    """
    if len(points) <= _MOST_LOOSE_POINTS:
        return
    curves, file = by_metric(points), None
    packed = pack(curves)
    if len(packed) > _BYTES_IN_REDIS:
        try:
            context.artifacts.write(attempt_id(lease).curves, packed)
            packed, file = pack_within(curves, _BYTES_IN_REDIS), attempt_id(lease).curves
        except (NasqError, OSError) as error:
            log.warning("The curves of trial %d stay in Redis: %s", lease.trial, error)
    context.retry(context.ledger.worker.pack_curves, lease, packed, file)
