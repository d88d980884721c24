"""An S3 bucket: objects streamed in and out, and errors that say what to do."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from nasq.artifacts.store import MissingError
from nasq.errors import NasqError, UnreachableError
from nasq.settings import S3Access

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Credential

SMALL_BYTES = 1 << 20

_PART_BYTES = 8 << 20
_MOST_PARTS = 9_000
"""S3 allows 10,000 in one object."""

_used_by: list[int] = []
"""The process in which obstore has started its threads. In a fork of that, both would hang."""


class Bucket:
    """Long transfers call `check` as they go, which may raise."""

    def __init__(self, access: S3Access) -> None:
        self._access = access

    def sizes(self, prefix: str) -> dict[str, int]:
        """The objects below a folder."""
        try:
            with self._translated():
                return {each["path"]: each["size"] for each in self._quick.list(prefix).collect()}
        except MissingError:
            return {}

    def read(self, key: str, start: int = 0) -> bytes:
        with self._translated():
            return bytes(
                self._patient.get(key, options={"range": {"offset": start}} if start else {}).bytes()
            )

    def write(self, key: str, data: bytes) -> None:
        with self._translated():
            (self._quick if len(data) <= SMALL_BYTES else self._patient).put(key, data, use_multipart=False)

    def create(self, key: str, data: bytes) -> None:
        """Write an object unless it is there. Not every server can promise that."""
        with self._translated():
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
                with self._translated():
                    part = max(_PART_BYTES, size // _MOST_PARTS)
                    self._patient.put(key, pieces(), chunk_size=part, max_concurrency=3)
            finally:
                if stopped:
                    raise stopped[0] from None
            return file.tell()

    def pieces(self, key: str, size: int, check: Callable[[], None] = lambda: None) -> Iterator[bytes]:
        for start in range(0, size, _PART_BYTES):
            check()
            with self._translated():
                piece = self._patient.get_range(key, start=start, end=min(start + _PART_BYTES, size))
            yield bytes(piece)

    def remove(self, keys: list[str]) -> None:
        with self._translated():
            for first in range(0, len(keys), 500):
                self._quick.delete(keys[first : first + 500])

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

        config: S3Config = {}
        if access.endpoint:
            config["aws_endpoint_url_s3"] = access.endpoint
        if access.region:
            config["region"] = access.region
        return S3Store(
            access.bucket,
            prefix=access.prefix or None,
            config=config,
            credential_provider=keys,
            client_options={"allow_http": True, "timeout": timeout, "connect_timeout": timedelta(seconds=3)},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        access = self._access
        where = access.url + (f" at {access.endpoint}" if access.endpoint else "")
        if _used_by not in ([], [os.getpid()]):
            raise NasqError(f"{where} cannot be used in a fork of a process that has used it; spawn instead")
        _used_by[:] = [os.getpid()]
        try:
            yield
        except (BaseError, OSError) as error:
            raise _explained(str(error), where) from None


def _explained(error: str, where: str) -> NasqError:
    status = re.search(r"status code: (\d+)([^:\n]*)", error)
    code = re.search(r"<Code>(\w+)", error)
    answer = code[1] if code else "".join(status.groups()) if status else None
    if status and status[1] == "404":
        return MissingError(f"{where} answered {answer}")
    if status and status[1] in ("401", "403"):
        return NasqError(
            f"{where} refused the keys ({answer}); check NASQ_S3_ACCESS_KEY and NASQ_S3_SECRET_KEY"
        )
    if "redirect" in error.lower() or (status and status[1] < "500" and status[1] not in ("408", "429")):
        return NasqError(
            f"{where} answered {answer or 'with a redirect'}; check NASQ_S3_ENDPOINT and AWS_REGION"
        )
    if status:
        return UnreachableError(
            f"{where} answered {answer}, as it does when it is starting or its disk is full"
        )
    causes = re.findall(r'message: "([^"]+)"|(InvalidCertificate|TimedOut)', error)
    return UnreachableError(f"cannot reach {where}" + (f": {''.join(causes[-1])}" if causes else ""))
