"""Let a restarted trial use its earlier output and checkpoint folders where they are.

Lightning and others save absolute paths in their checkpoints, and lose their state if those change. So an
attempt whose predecessor can no longer write takes its folders over in place. Its own folder then has only
its logs, and a file with the number of the attempt whose folder has the rest.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nasq._util.files import replacing
from nasq._util.locks import FileLock
from nasq.artifacts.claim import stamp_of, trial_lock
from nasq.artifacts.layout import CHECKPOINTS

_FILES_OF = "files-of"
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "fuse.", "ceph", "lustre", "beegfs", "gpfs")


def files_folder(attempt_folder: Path) -> Path:
    """Return the folder `attempt-N` that has an attempt's output and checkpoint folders."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return attempt_folder.with_name(f"attempt-{int((attempt_folder / _FILES_OF).read_bytes())}")
    return attempt_folder


def reuse_files(
    attempt_folder: Path, find_earlier: Callable[[], Path | None], *, stray: bool
) -> FileLock | None:
    """Take over the files of the folder that `find_earlier` returns, if nothing can still write there.

    Return the lock that shows that they are in use, or None if they were not taken. The first rank to call
    this decides for all. `stray` means that an earlier attempt's processes may have outlived their worker.
    """
    with trial_lock(attempt_folder):
        record = attempt_folder / _FILES_OF
        if not record.exists():
            earlier = find_earlier()
            if earlier and _is_unused(earlier, stray):
                chosen = earlier
            else:
                chosen = attempt_folder
            with replacing(record) as draft:
                draft.write_text(str(_number(chosen)))
        chosen = files_folder(attempt_folder)
        if chosen == attempt_folder:
            return None
        marker = _marker(chosen)
        if marker:
            marker.acquire(shared=True)
        return marker


def is_superseded(attempt_folder: Path) -> bool:
    """Return whether a later attempt of the trial has started, as it may while this one's worker hangs."""
    own = stamp_of(attempt_folder)
    later = (
        each for each in attempt_folder.parent.glob("attempt-*") if _number(each) > _number(attempt_folder)
    )
    return any(own and stamp and stamp > own for stamp in map(stamp_of, later))


def has_process(folder: Path) -> bool:
    """Return whether a process on this machine was started with the checkpoint folder in `folder`."""
    import psutil  # slow to import, and a client needs this module too

    processes = psutil.process_iter(["environ"], ad_value={})
    return any(
        each.info["environ"].get("NASQ_CHECKPOINT_DIR") == str(folder / CHECKPOINTS) for each in processes
    )


def _is_unused(attempt_folder: Path, stray: bool) -> bool:
    marker = _marker(attempt_folder)
    if not marker or not marker.is_free():
        return False
    return not stray or not (_is_on_the_network(attempt_folder) or has_process(attempt_folder))


def _is_on_the_network(folder: Path) -> bool:
    """Return whether other machines may write to a folder. A free lock does not prove them gone."""
    import psutil

    mounts = [
        each for each in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(each.mountpoint)
    ]
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return bool(nearest and nearest.fstype.startswith(_NETWORK_FILE_SYSTEMS))


def _marker(attempt_folder: Path) -> FileLock | None:
    stamp = stamp_of(attempt_folder)
    if not stamp:
        return None
    return FileLock(attempt_folder / str(stamp))


def _number(attempt_folder: Path) -> int:
    return int(attempt_folder.name.removeprefix("attempt-"))
