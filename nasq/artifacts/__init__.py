"""The artifact store, which holds the trials' outputs, checkpoints and logs in a folder or in S3."""

from nasq.artifacts.base import ArtifactStore
from nasq.settings import Settings


def open_store(settings: Settings) -> ArtifactStore:
    """Return the artifact store that the settings select. Only its own modules are imported."""
    access = settings.s3_access()
    if access is None:
        from nasq.artifacts.folder import FolderStore

        return FolderStore(settings.artifact_folder)
    from nasq.artifacts.s3.store import S3Store

    return S3Store(access)
