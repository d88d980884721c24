"""Access to an S3 bucket through obstore, with streaming transfers and errors that say what to do."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from nasq.artifacts.base import MissingError, StoredFile
from nasq.artifacts.s3.errors import Operation, translate
from nasq.errors import NasqError
from nasq.settings import S3Access

if TYPE_CHECKING:
    from obstore import GetOptions
    from obstore.store import ClientConfig, S3Config, S3Credential

SMALL_BYTES = 1 << 20
"""Objects up to this size are written with the short timeout, and are transferred in parallel."""

_PART_BYTES = 8 << 20
_PARTS_AT_ONCE = 3
_MAX_PARTS = 9_000
"""The target for the number of parts of a huge upload. S3 allows 10,000 parts in one object."""
_PARALLEL_DELETES = 16

_owner_pid: list[int] = []
"""The id of the process in which obstore has started its threads. obstore would hang in a fork of it."""


class Bucket:
    """The objects under one prefix of an S3 bucket.

    A method that takes `check` calls it between the chunks of a transfer. `check` raises to abort the
    transfer.
    """

    def __init__(self, access: S3Access) -> None:
        self._access = access
        self.was_reached = False
        """Whether the server has answered this process, or one that tried it for this process."""

    def sizes(self, prefix: str) -> dict[str, int]:
        """Return the size in bytes of each object below a prefix, by key."""
        with self._translate_errors("list"):
            return {each["path"]: each["size"] for each in self._client.list(prefix).collect()}

    def files_in(self, prefix: str) -> Iterator[StoredFile]:
        """Yield the objects below a prefix, each with the rest of its key as its name."""
        with self._translate_errors("list"):
            for batch in self._client.list(prefix, chunk_size=1000):
                for each in batch:
                    name = each["path"].removeprefix(f"{prefix}/")
                    yield StoredFile(name, each["size"], each["last_modified"].timestamp())

    def read_range(self, key: str, start: int, end: int) -> memoryview:
        with self._translate_errors("read"):
            return memoryview(self._patient_client.get_range(key, start=start, end=end))

    def read(self, key: str, start: int = 0) -> bytes:
        options: GetOptions = {}
        if start:
            options["range"] = {"offset": start}
        with self._translate_errors("read"):
            return bytes(self._patient_client.get(key, options=options).bytes())

    def write(self, key: str, data: bytes) -> None:
        with self._translate_errors("write"):
            if len(data) <= SMALL_BYTES:
                client = self._client
            else:
                client = self._patient_client
            client.put(key, data, use_multipart=False)

    def create(self, key: str, data: bytes) -> None:
        """Write an object unless it exists. On a server without conditional writes, this overwrites it."""
        with self._translate_errors("write"):
            try:
                self._patient_client.put(key, data, mode="create")
            except AlreadyExistsError:
                pass
            except BaseError:
                self._patient_client.put(key, data)

    def upload(self, key: str, source: Path, check: Callable[[], None]) -> int:
        """Upload a file, in parts if it is large, and return its size in bytes."""
        check()
        with source.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= _PART_BYTES:
                data = file.read()
                self.write(key, data)
                return len(data)
            errors: list[Exception] = []

            def pieces() -> Iterator[bytes]:
                try:
                    while piece := file.read(_PART_BYTES):
                        check()
                        yield piece
                except Exception as error:  # saved to be raised as it is, since obstore would wrap it
                    errors.append(error)
                    raise

            try:
                with self._translate_errors("write"):
                    part = max(_PART_BYTES, size // _MAX_PARTS)
                    self._patient_client.put(key, pieces(), chunk_size=part, max_concurrency=_PARTS_AT_ONCE)
            finally:
                if errors:
                    raise errors[0] from None
            return file.tell()

    def pieces(self, key: str, size: int, check: Callable[[], None] = lambda: None) -> Iterator[memoryview]:
        """Download an object of a known size, and yield it in chunks. The next few are fetched meanwhile."""

        def fetch(start: int) -> memoryview:
            return self.read_range(key, start, min(start + _PART_BYTES, size))

        check()
        if size <= _PART_BYTES:
            yield from map(fetch, range(0, size, _PART_BYTES))
            return
        pool = ThreadPoolExecutor(_PARTS_AT_ONCE)
        fetching: deque[Future[memoryview]] = deque()
        try:
            for start in range(0, size, _PART_BYTES):
                fetching.append(pool.submit(fetch, start))
                if len(fetching) > _PARTS_AT_ONCE:
                    yield fetching.popleft().result()
                    check()
            for part in fetching:
                yield part.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def remove(self, keys: list[str]) -> None:
        """Delete objects with one request each, since not every server has S3's bulk delete."""

        def remove_one(key: str) -> None:
            # Google answers 404 for a missing key.
            with suppress(MissingError), self._translate_errors("delete"):
                self._client.delete(key)

        with ThreadPoolExecutor(_PARALLEL_DELETES) as pool:
            list(pool.map(remove_one, keys))

    @cached_property
    def _client(self) -> S3Store:
        return self._connect(timedelta(seconds=30))  # a new SeaweedFS holds a write for up to 20 s

    @cached_property
    def _patient_client(self) -> S3Store:
        return self._connect(timedelta(seconds=120))

    def _connect(self, timeout: timedelta) -> S3Store:
        access = self._access

        # With a provider, obstore does not combine these keys with an unrelated AWS_SESSION_TOKEN.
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
        options: ClientConfig = {
            "allow_http": True,
            "timeout": timeout,
            "connect_timeout": timedelta(seconds=3),
        }
        if access.authority:
            options["root_certificate"] = access.authority
        return S3Store(
            access.bucket,
            prefix=access.prefix or None,
            config=config,
            credential_provider=keys,
            client_options=options,
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
        )

    @contextmanager
    def _translate_errors(self, operation: Operation) -> Iterator[None]:
        """Convert obstore's errors to nasq's, and refuse to run in a forked process, where it would hang."""
        access = self._access
        where = access.url
        if access.endpoint:
            where += f" at {access.endpoint}"
        if _owner_pid not in ([], [os.getpid()]):
            raise NasqError(
                f"{where} cannot be used in a fork of a process that has used it; "
                'start this process with multiprocessing\'s "spawn" method instead'
            )
        _owner_pid[:] = [os.getpid()]
        try:
            yield
        except (BaseError, OSError) as error:
            raise translate(str(error), operation, where, self.was_reached) from None
        self.was_reached = True
