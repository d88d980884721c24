"""The artifact store, which holds the trials' outputs, checkpoints and logs in a folder or in S3."""

from nasq.artifacts.base import ArtifactStore
from nasq.artifacts.folder import FolderStore
from nasq.settings import Settings


def open_store(settings: Settings) -> ArtifactStore:
    """Return the artifact store that the settings select."""
    if (access := settings.s3_access()) is None:
        return FolderStore(settings.artifact_folder)
    from nasq.artifacts.s3.store import S3Store  # slow to import

    return S3Store(access)
