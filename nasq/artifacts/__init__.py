"""The store that the settings name."""

from nasq.artifacts.base import ArtifactStore
from nasq.artifacts.folder import FolderStore
from nasq.settings import Settings


def open_store(settings: Settings) -> ArtifactStore:
    if (access := settings.s3_access()) is None:
        return FolderStore(settings.artifact_folder)
    from nasq.artifacts.s3.store import S3Store  # slow to import

    return S3Store(access)
