"""Copy the whole ledger out of a running Redis, and put such a copy back.

The copy is of every key that starts with `nasq:`, as plain values. So it depends neither on the ledger's
layout nor on the version of Redis.
"""

import hashlib
import json
import secrets
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from redis import OutOfMemoryError, RedisError

from nasq.errors import InputError, NasqError
from nasq.ledger import loader
from nasq.ledger.backup.backup_file import Backup, BackupHeader
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.redis_checks import refuse_eviction

_STAGING = "nasq-restore:"
"""How the temporary names of a restore's keys begin."""
_STAGING_SECONDS = 3600
"""How long the keys of a restore that was killed stay in Redis, unless another restore removes them."""
_BATCH_BYTES = 250_000
_MEMBERS_AS_MARKS = 4


def take(connection: LedgerConnection) -> Backup:
    """Read the ledger in one atomic step, during which Redis serves nobody else. Nothing is changed."""
    where = f"the ledger at {connection.address.shown}"
    with connection.plain() as redis:
        raw, keys, payloads = redis.eval(_script("dump"), 0)
        summary = json.loads(raw)
        _refuse_newer(where, summary["ledger_format"])
        if summary.pop("upgrading"):
            raise NasqError(f"{where} is being upgraded; try again when `nasq list` works")
        entries = []
        for batch in _batches(zip(keys, payloads, strict=True)):
            entries += redis.eval(_script("decode"), 0, *batch)
        stores = {json.loads(member).get("store") for member in redis.hvals("nasq:members")}
        stores.add(json.loads(redis.get("nasq:members:store") or "{}").get("id"))
    summary |= {"marks": marks(connection, _MEMBERS_AS_MARKS), "stores": sorted(stores - {None})}
    return Backup(BackupHeader.model_validate(summary), entries)


def marks(connection: LedgerConnection, most_members: int | None = None) -> list[str]:
    """Return what a Redis is known by: its address, its process, and the workers and coordinators on it.

    Each covers a case that the others miss: it has lost its data, or is reached by another address, or both.
    """
    address, host = connection.address.shown, connection.address.host or ""
    if "." not in host or host.startswith("127."):  # the same address may be another Redis on another machine
        address += f" on {socket.gethostname()}"
    with connection.plain() as redis:
        database = redis.get_connection_kwargs().get("db", 0)
        members = sorted(member.decode() for member in redis.hkeys("nasq:members"))[:most_members]
    known = [address, connection.info()["run_id"], *members]
    return [hashlib.sha256(f"{each} {database}".encode()).hexdigest()[:16] for each in known]


def restore(
    connection: LedgerConnection, backup: Backup, *, overwrite: bool, stale_keys: Sequence[str]
) -> list[str]:
    """Replace the ledger with a backup, which keeps its format, and return the earlier jobs' ids.

    The keys are first written under temporary names, and then renamed in one atomic step. So a running fleet
    sees all of the backup or none of it, and an error before that step changes nothing. The same step removes
    the keys that match the patterns in `stale_keys`.

    Raises InputError if the ledger has jobs, unless `overwrite` is true.
    """
    where = f"the ledger at {connection.address.shown}"
    _refuse_newer("the backup's ledger", backup.header.ledger_format)
    prefix = f"{_STAGING}{secrets.token_hex(4)}:"
    with connection.plain() as redis:
        _refuse_newer(where, int(redis.get("nasq:format") or 0))
        count = redis.zcard("nasq:jobs")
        if count and not overwrite:
            raise _occupied(where, count)
        refuse_eviction(redis.info("memory"), connection.address.shown)
        _remove_keys(redis, _STAGING)
        try:
            for batch in _batches((entry,) for entry in backup.entries):
                redis.eval(_script("stage"), 0, prefix, _STAGING_SECONDS, *batch)
            outcome, jobs = redis.eval(
                _script("swap"), 0, prefix, len(backup.entries), int(overwrite), *stale_keys
            )
        except OutOfMemoryError:
            raise NasqError(
                f"Redis at {connection.address.shown} has no room for the backup beside what it holds now, "
                "so nothing was restored; raise its maxmemory"
            ) from None
        finally:
            with suppress(RedisError):  # then they expire
                _remove_keys(redis, prefix)
    if outcome == b"occupied":
        raise _occupied(where, len(jobs))
    if outcome == b"incomplete":
        raise NasqError(
            f"Redis at {connection.address.shown} lost part of the backup while it was sent, as when it "
            "evicts keys or another restore runs; check `nasq list`, and restore again"
        )
    return [job.decode() for job in jobs]


@cache
def _script(name: str) -> str:
    return (files("nasq.ledger.backup") / "lua" / f"{name}.lua").read_text("utf-8")


def _refuse_newer(what: str, found: int) -> None:
    if found > loader.FORMAT:
        raise InputError(
            f"{what} has format {found}, and this nasq reads up to format {loader.FORMAT}; upgrade nasq"
        )


def _occupied(where: str, jobs: int) -> InputError:
    noun = "job" if jobs == 1 else "jobs"
    return InputError(
        f"{where} already has {jobs} {noun}, so nothing was restored; --overwrite removes "
        "every job there, including those that are not in the backup"
    )


def _batches(groups: Iterable[tuple[bytes, ...]]) -> Iterator[list[bytes]]:
    """Join groups of a script's arguments into lists that are each small enough for a short call."""
    batch: list[bytes] = []
    size = 0
    for group in groups:
        batch += group
        size += sum(map(len, group))
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _remove_keys(redis: Any, prefix: str) -> None:
    """Remove the keys that start with `prefix`, a few at a time so that Redis goes on serving others."""
    cursor = None
    while cursor != 0:
        cursor, keys = redis.scan(cursor or 0, f"{prefix}*", count=5000)
        if keys:
            redis.unlink(*keys)
