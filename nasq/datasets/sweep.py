"""Delete from the artifact store the data that no job uses."""

import time
from collections.abc import Iterable

from nasq.artifacts.base import ArtifactStore, StoredFile
from nasq.datasets.leases import Lease
from nasq.datasets.objects import DataObjects, Use

_LEFTOVER_SECONDS = 7 * 24 * 3600
"""How long an interrupted upload can be continued."""
_SECONDS_BETWEEN_SWEEPS = 24 * 3600
_DELETES_AT_ONCE = 64


def release_data(store: ArtifactStore, job: str) -> bool:
    """Delete what only this job uses. Return False if that must wait for the end of an upload."""
    objects = DataObjects(store)
    uses = [name for name in objects.uses.names() if name.startswith(f"{job}.")]
    for name in uses:
        objects.released.write(name)
    objects.uses.remove(uses)
    return sweep_if_due(objects) or not uses


def schedule_sweeps(objects: DataObjects) -> None:
    """Make sure that a sweep becomes due. Until the first upload none does, so a store has no `data/`."""
    if not objects.times.names():
        objects.times.write("sweep")


def sweep_if_due(objects: DataObjects) -> bool:
    """Delete what deleted jobs have released, and old leftovers. Return False if that was put off."""
    is_due = any(time.time() - each.modified > _SECONDS_BETWEEN_SWEEPS for each in objects.times.files())
    if not is_due and not objects.released.names():
        return True
    with Lease(objects, "sweep") as lease:
        return not lease.sees("upload") and _sweep(objects, lease)


def unwanted(files: Iterable[StoredFile], used: set[str], released: set[str], now: float) -> list[str]:
    """Choose the objects of one kind to delete. One that no job has named may be an interrupted upload's."""
    return [
        each.name
        for each in files
        if each.name not in used and (each.name in released or now - each.modified > _LEFTOVER_SECONDS)
    ]


def _sweep(objects: DataObjects, lease: Lease) -> bool:
    ended_uses = objects.released.names()
    used, _ = objects.parts_of(_digests(objects.uses.names() - ended_uses))
    released, _ = objects.parts_of(_digests(ended_uses) - used.manifests)
    blobs = unwanted(objects.blobs.files(), used.blobs, released.blobs, lease.now)
    # In this order, a sweep that is interrupted leaves the next one a way to all that is left.
    for folder, names in (
        (objects.uses, sorted(ended_uses)),
        (objects.blobs, blobs),
        (objects.damaged, sorted(objects.damaged.names().intersection(blobs))),
        (objects.pages, unwanted(objects.pages.files(), used.pages, released.pages, lease.now)),
        (
            objects.manifests,
            unwanted(objects.manifests.files(), used.manifests, released.manifests, lease.now),
        ),
        (objects.released, sorted(ended_uses)),
    ):
        for start in range(0, len(names), _DELETES_AT_ONCE):
            if not lease.is_held():
                return False
            folder.remove(names[start : start + _DELETES_AT_ONCE])
    objects.times.write("sweep")
    return True


def _digests(uses: set[str]) -> set[str]:
    return {use.digest for use in map(Use.named, uses) if use}
