"""The connection to Redis, through which the ledger's commands run."""

import json
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nasq._util.certificates import untrusted_certificate
from nasq.errors import InputError, NasqError, UnreachableError
from nasq.ledger import loader, redis_checks
from nasq.ledger.roster import RosterCache
from nasq.ledger.tls import check_scheme
from nasq.ledger.url import RedisUrl
from nasq.model.outbox import Outbox

_TEMPORARY_ERRORS = ("BUSY", "MISCONF", "LOADING", "MASTERDOWN")


class NoSuchJob(InputError):
    """The job, or the trial of it that a command names, is not in the ledger."""

    def __init__(self, job: object, similar: str | None = None) -> None:
        self.similar = similar
        if similar:
            hint = f"did you mean {similar!r}?"
        else:
            hint = "`nasq list` shows the jobs"
        super().__init__(f"there is no job {job!r}; {hint}")


class OlderFormat(NasqError):
    """The ledger must be upgraded before this release can use it, or is being upgraded."""

    def __init__(self, shown_address: str) -> None:
        super().__init__(
            f"the ledger at {shown_address} is from an older release of nasq; stop what still runs that "
            "release, and for a shared fleet start `nasq coordinator` of this release to upgrade it"
        )


class Reply(dict[str, Any]):
    """The result of a ledger command, with its outbox and any binary data, such as a log's tail."""

    def __init__(self, result: bytes, outbox: bytes, data: bytes) -> None:
        super().__init__(json.loads(result))
        self._outbox = outbox
        self.data = data

    @property
    def outbox(self) -> Outbox:
        return Outbox.model_validate_json(self._outbox)


class LedgerConnection:
    """Runs the ledger's script. It is safe to share between threads, and to use after a fork."""

    def __init__(self, address: RedisUrl) -> None:
        self.address = address
        self.rosters = RosterCache()
        self._was_reached = False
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
        self._growing = self._redis.register_script(loader.script())
        self._not_growing = self._redis.register_script(loader.script("flags=allow-oom"))
        self._extend = self._redis.register_script(loader.extend_script())

    def check_server(self) -> None:
        """Raise unless this is a Redis that can hold the ledger, and has loaded its data."""
        try:
            info = self.info()
        except UnreachableError:
            check_scheme(self.address)
            raise
        version, mode = str(info["redis_version"]), info.get("redis_mode", info.get("server_mode"))
        if int(version.split(".")[0]) < 7:
            raise NasqError(f"Redis at {self.address.shown} is version {version}; nasq needs 7.0 or newer")
        if mode in ("cluster", "sentinel"):
            raise NasqError(
                f"Redis at {self.address.shown} runs in {mode} mode, which nasq cannot use; "
                "point NASQ_REDIS_URL at a standalone server"
            )
        with self._translated():
            # Unlike INFO, this is refused while Redis loads. So it is by a sharded database that looks like
            # one server, since these keys are in different hash slots.
            self._redis.sunion(["nasq:none:1", "nasq:none:2"])
        self._was_reached = True

    def info(self) -> dict[str, Any]:
        """Return the output of INFO. With TLS, `certificate_left` is the share of its time that remains."""
        with self._translated():
            info = dict(self._redis.info())
            connection = self._redis.connection_pool.get_connection()
            try:
                if isinstance(connection._sock, ssl.SSLSocket):
                    info["certificate_left"] = _share_left(connection._sock.getpeercert())
            finally:
                self._redis.connection_pool.release(connection)
        return info

    def _check_keeps_work(self) -> None:
        """Raise if Redis is set up to lose jobs when it is full, or all of them when it restarts."""
        with self._translated():
            info = dict(self._redis.info("memory", "persistence", "replication"))
            if not info.get("aof_enabled"):
                with suppress(redis.ResponseError):  # not every user may run CONFIG
                    info["save"] = self._redis.config_get("save").get("save")
        redis_checks.refuse_eviction(info, self.address.shown)
        redis_checks.refuse_no_persistence(info, self.address.shown)

    def run(
        self,
        command: str,
        data: bytes = b"",
        /,
        *,
        grows: bool = True,
        slow: bool = False,
        is_new_work: bool = False,
        **arguments: Any,
    ) -> Reply:
        """Run a command atomically.

        Args:
            command: `MODULE.NAME`: a file of `lua/commands/`, and a function in it.
            data: A code bundle or a log's tail, if the command takes one.
            grows: Whether it can add to the ledger. A Redis that is full runs only the other commands.
            slow: Whether it may take over a few seconds, as when it visits all of a job's trials.
            is_new_work: Whether to refuse it on a Redis that is set up to lose what it stores.
            arguments: Its arguments. Those that are None are left out, at any depth.
        """
        if is_new_work:
            self._check_keeps_work()
        text = json.dumps(_for_lua(arguments), ensure_ascii=False).encode(errors="replace")
        script = self._growing if grows else self._not_growing
        client = self._patient if slow else self._redis
        with self._translated():
            reply = Reply(*script(args=[command, text, data], client=client))
        if "format" in reply:
            raise self._wrong_format(reply["format"], reply["known"])
        if "missing" in reply:
            raise NoSuchJob(arguments["job"])
        if "refused" in reply:
            raise InputError(f"job {arguments['job']} {reply['refused']}")
        return reply

    def extend_lease(self, *arguments: str | int | bytes) -> bool:
        """Run `lua/extend.lua` with its arguments after the format. Return whether it extended the lease."""
        with self._translated():
            return bool(self._extend(args=[loader.FORMAT, *arguments]))

    @contextmanager
    def plain(self) -> Iterator[Any]:
        """Yield a plain redis-py client, for migrations. Its errors are turned into nasq's, as in `run`."""
        with self._translated(option_errors=()):
            yield self._patient

    def shut_down_server(self) -> None:
        with self._translated():
            self._patient.shutdown()

    def close(self) -> None:
        self._redis.close()
        self._patient.close()

    def _wrong_format(self, found: int, known: int) -> NasqError:
        if found <= known:
            return OlderFormat(self.address.shown)
        return NasqError(
            f"the ledger at {self.address.shown} has format {found}, and this nasq reads up to "
            f"format {known}; upgrade nasq"
        )

    @contextmanager
    def _translated(
        self, option_errors: tuple[type[Exception], ...] = (TypeError, ValueError)
    ) -> Iterator[None]:
        """Turn redis-py's errors into nasq's. Temporary ones become UnreachableError.

        `option_errors` are what redis-py raises for a bad option in the URL, once it connects.
        """
        where = f"Redis at {self.address.shown}"
        try:
            yield
        except redis.AuthenticationError:
            given = urlsplit(self.address.for_redis).password
            if given:
                cause = "refused the password"
            else:
                cause = "needs a password, as in redis://:PASSWORD@HOST"
            raise NasqError(f"{where} {cause}; check NASQ_REDIS_URL") from None
        except (redis.ConnectionError, redis.TimeoutError, OSError) as error:
            unverified = re.search(r"certificate verify failed: (.*?)\.? \(", str(error))
            if unverified:
                raise untrusted_certificate(where, unverified[1], was_trusted=self._was_reached) from None
            cause = str(error).rstrip(".").rpartition(". ")[2]
            raise UnreachableError(f"cannot reach {where}: {cause}") from None
        except (redis.OutOfMemoryError, redis.ReadOnlyError) as error:
            raise UnreachableError(f"{where} takes no writes: {str(error).partition('.')[0]}") from None
        except redis.InvalidResponse:
            raise UnreachableError(f"the server at {self.address.shown} is not Redis") from None
        except redis.exceptions.ClusterCrossSlotError:
            raise NasqError(
                f"{where} is sharded, which nasq cannot use; point NASQ_REDIS_URL at a database of one shard"
            ) from None
        except redis.RedisError as error:
            kind = UnreachableError if str(error).startswith(_TEMPORARY_ERRORS) else NasqError
            raise kind(f"{where} answered: {loader.locate(str(error))}") from None
        except option_errors as error:
            raise InputError(f"the URL of {where} has a bad option: {error}") from None


class Commands:
    """A group of the ledger's commands. Each method is the one description of its command in Python."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._connection = connection
        self._run = connection.run


def _for_lua(value: Any) -> Any:
    """Turn named tuples into dicts, and leave out the fields that are None: in Lua, JSON's null is true."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _for_lua(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_for_lua(each) for each in value]
    return value


def _share_left(certificate: Any) -> float:
    """Return the share of a certificate's time that remains, or 1 for one that was not checked."""
    if not certificate:
        return 1
    start, end = (ssl.cert_time_to_seconds(certificate[name]) for name in ("notBefore", "notAfter"))
    return (end - time.time()) / (end - start)
