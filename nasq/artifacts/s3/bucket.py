"""An S3 bucket: objects streamed in and out, and errors that say what to do."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from nasq.artifacts.base import MissingError
from nasq.artifacts.s3.errors import Operation, translate
from nasq.errors import NasqError
from nasq.settings import S3Access

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Credential

SMALL_BYTES = 1 << 20

_PART_BYTES = 8 << 20
_MOST_PARTS = 9_000
"""S3 allows 10,000 in one object."""
_DELETES_AT_ONCE = 16

_used_by: list[int] = []
"""The process in which obstore has started its threads. In a fork of that, both would hang."""


class Bucket:
    """Long transfers call `check` as they go, which may raise."""

    def __init__(self, access: S3Access) -> None:
        self._access = access

    def sizes(self, prefix: str) -> dict[str, int]:
        """The objects below a folder."""
        with self._translated("list"):
            return {each["path"]: each["size"] for each in self._quick.list(prefix).collect()}

    def read(self, key: str, start: int = 0) -> bytes:
        with self._translated("read"):
            return bytes(
                self._patient.get(key, options={"range": {"offset": start}} if start else {}).bytes()
            )

    def write(self, key: str, data: bytes) -> None:
        with self._translated("write"):
            (self._quick if len(data) <= SMALL_BYTES else self._patient).put(key, data, use_multipart=False)

    def create(self, key: str, data: bytes) -> None:
        """Write an object unless it is there. Not every server can promise that."""
        with self._translated("write"):
            try:
                self._patient.put(key, data, mode="create")
            except AlreadyExistsError:
                pass
            except BaseError:
                self._patient.put(key, data)

    def upload(self, key: str, source: Path, check: Callable[[], None]) -> int:
        """Returns its size."""
        check()
        with source.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= _PART_BYTES:
                self.write(key, data := file.read())
                return len(data)
            stopped: list[Exception] = []

            def pieces() -> Iterator[bytes]:
                try:
                    while piece := file.read(_PART_BYTES):
                        check()
                        yield piece
                except Exception as error:  # obstore would wrap it
                    stopped.append(error)
                    raise

            try:
                with self._translated("write"):
                    part = max(_PART_BYTES, size // _MOST_PARTS)
                    self._patient.put(key, pieces(), chunk_size=part, max_concurrency=3)
            finally:
                if stopped:
                    raise stopped[0] from None
            return file.tell()

    def pieces(self, key: str, size: int, check: Callable[[], None] = lambda: None) -> Iterator[bytes]:
        for start in range(0, size, _PART_BYTES):
            check()
            with self._translated("read"):
                piece = self._patient.get_range(key, start=start, end=min(start + _PART_BYTES, size))
            yield bytes(piece)

    def remove(self, keys: list[str]) -> None:
        """Delete objects with one request each, since not every server has S3's bulk delete."""

        def remove_one(key: str) -> None:
            with suppress(MissingError), self._translated("delete"):  # Google answers 404 for a missing key
                self._quick.delete(key)

        pool = ThreadPoolExecutor(_DELETES_AT_ONCE)
        try:
            list(pool.map(remove_one, keys))
        finally:
            pool.shutdown(cancel_futures=True)

    @cached_property
    def _quick(self) -> S3Store:
        return self._client(timedelta(seconds=15))

    @cached_property
    def _patient(self) -> S3Store:
        return self._client(timedelta(seconds=120))

    def _client(self, timeout: timedelta) -> S3Store:
        access = self._access

        # Given this way, the keys are not mixed with a session token that is meant for others.
        def keys() -> "S3Credential":
            return {
                "access_key_id": access.access_key,
                "secret_access_key": access.secret_key,
                "token": access.session_token,
                "expires_at": None,
            }

        # obstore takes whatever is not given here from AWS_* variables, which may be meant for another store.
        region = access.region or "us-east-1"
        config: S3Config = {
            "aws_endpoint_url_s3": access.endpoint or f"https://s3.{region}.amazonaws.com",
            "region": region,
            "conditional_put": "etag",
            "copy_if_not_exists": "multipart",
            "disable_bulk_delete": True,
            "disable_tagging": True,
            "s3_express": False,
            "skip_signature": False,
            "unsigned_payload": False,
            "virtual_hosted_style_request": False,
        }
        return S3Store(
            access.bucket,
            prefix=access.prefix or None,
            config=config,
            credential_provider=keys,
            client_options={"allow_http": True, "timeout": timeout, "connect_timeout": timedelta(seconds=3)},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
        )

    @contextmanager
    def _translated(self, operation: Operation) -> Iterator[None]:
        access = self._access
        where = access.url + (f" at {access.endpoint}" if access.endpoint else "")
        if _used_by not in ([], [os.getpid()]):
            raise NasqError(f"{where} cannot be used in a fork of a process that has used it; spawn instead")
        _used_by[:] = [os.getpid()]
        try:
            yield
        except (BaseError, OSError) as error:
            raise translate(str(error), operation, where) from None
