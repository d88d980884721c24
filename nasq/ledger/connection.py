"""The connection to Redis, and the call of the ledger's script."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nasq.errors import InputError, NasqError, UnreachableError
from nasq.ledger.messages import Outbox
from nasq.ledger.url import RedisUrl

_FILES = (
    "layout",
    "leases",
    "trials",
    "rounds",
    "files",
    "sharing",
    "proposals",
    "halving",
    "progress",
    "producer",
    "worker",
    "gangs",
    "coordinator",
    "views",
    "main",
)
_SOURCE = "\n".join((files("nasq.ledger") / "lua" / f"{name}.lua").read_text() for name in _FILES)
_PASSING = ("BUSY", "MISCONF", "LOADING", "MASTERDOWN")


class NoSuchJob(InputError):
    def __init__(self, job: object) -> None:
        super().__init__(f"there is no job {job!r}; `nasq list` shows the jobs")


class Reply(NamedTuple):
    result: dict[str, Any]
    raw_outbox: bytes
    data: bytes

    @property
    def outbox(self) -> Outbox:
        return Outbox.model_validate_json(self.raw_outbox)


class LedgerConnection:
    """Safe to share between threads, and to use after a fork."""

    def __init__(self, address: RedisUrl) -> None:
        self.address = address
        with self._translated():
            self._redis = redis.Redis.from_url(
                address.for_redis,
                socket_connect_timeout=3,
                socket_timeout=3,
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),  # a pooled connection may be stale
            )
            # Bundles are large, and the work of deleting or resuming grows with the job.
            self._patient = redis.Redis.from_url(
                address.for_redis, socket_connect_timeout=3, socket_timeout=120
            )
        # With the first line, a full Redis refuses a script whole, where it would stop it halfway.
        self._growing = self._redis.register_script(f"#!lua\n{_SOURCE}")
        self._not_growing = self._redis.register_script(f"#!lua flags=allow-oom\n{_SOURCE}")

    def check(self) -> None:
        """Raise unless this is a Redis that can hold the ledger, in a format that this nasq knows."""
        info = self.info()
        version, mode = str(info["redis_version"]), info.get("redis_mode", info.get("server_mode"))
        if int(version.split(".")[0]) < 7:
            raise NasqError(f"Redis at {self.address.shown} is version {version}; nasq needs 7.0 or newer")
        if mode in ("cluster", "sentinel"):
            raise NasqError(
                f"Redis at {self.address.shown} runs in {mode} mode, which nasq cannot use; "
                "point NASQ_REDIS_URL at a standalone server"
            )
        self.call("ping", grows=False)

    def info(self) -> dict[str, Any]:
        with self._translated():
            return dict(self._redis.info())

    def call(
        self, op: str, data: bytes = b"", *, grows: bool = True, slow: bool = False, **args: Any
    ) -> Reply:
        """Run an operation. One that does not make the ledger grow also works when Redis is full."""
        present = {name: value for name, value in args.items() if value is not None}
        text = json.dumps(present, ensure_ascii=False).encode(errors="replace")
        script = self._growing if grows else self._not_growing
        with self._translated():
            raw, outbox, data = script(args=[op, text, data], client=self._patient if slow else self._redis)
        result = json.loads(raw)
        if "newer" in result:
            raise NasqError(
                f"the ledger at {self.address.shown} has format {result['newer']}, and this nasq reads "
                f"up to format {result['known']}; upgrade nasq"
            )
        if "missing" in result:
            raise NoSuchJob(args["job"])
        if "refused" in result:
            raise InputError(f"job {args['job']} {result['refused']}")
        return Reply(result, outbox, data)

    def shut_down_server(self) -> None:
        with self._translated():
            self._patient.shutdown()

    def close(self) -> None:
        self._redis.close()
        self._patient.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        where = f"Redis at {self.address.shown}"
        try:
            yield
        except redis.AuthenticationError:
            given = urlsplit(self.address.for_redis).password
            cause = "refused the password" if given else "needs a password, as in redis://:PASSWORD@HOST"
            raise NasqError(f"{where} {cause}; check NASQ_REDIS_URL") from None
        except (redis.ConnectionError, redis.TimeoutError, OSError) as error:
            if unverified := re.search(r"certificate verify failed: (.*?)\.? \(", str(error)):
                raise NasqError(
                    f"the certificate of {where} is not trusted: {unverified[1]}; it must name that host, "
                    "and ?ssl_ca_certs=PATH in the URL names your own authority"
                ) from None
            cause = str(error).rstrip(".").rpartition(". ")[2]
            raise UnreachableError(f"cannot reach {where}: {cause}") from None
        except (redis.OutOfMemoryError, redis.ReadOnlyError) as error:
            raise UnreachableError(f"{where} takes no writes: {str(error).partition('.')[0]}") from None
        except redis.InvalidResponse:
            raise UnreachableError(f"the server at {self.address.shown} is not Redis") from None
        except redis.RedisError as error:
            kind = UnreachableError if str(error).startswith(_PASSING) else NasqError
            raise kind(f"{where} answered: {error}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"the URL of {where} has a bad option: {error}") from None
