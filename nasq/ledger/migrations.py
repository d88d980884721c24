"""Upgrade a ledger that an older release wrote: once, under a lock, and so that it can be interrupted.

An upgrade first stamps the ledger with the new format, which stops older processes from writing, and creates
`nasq:upgrade`, which keeps newer ones waiting. It then applies small transactions, each of which also records
how far it has come. Whoever takes the lock next goes on from there.
"""

import json
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

from redis import WatchError

from nasq.errors import NasqError
from nasq.ledger import from_format_1, query_requests
from nasq.ledger.connection import LedgerConnection, OlderFormat
from nasq.ledger.from_format_1 import Redis, Transaction

log = logging.getLogger(__name__)

Upgrade = Literal["now", "unless in use", "never"]
"""When to upgrade. A ledger is in use while a worker or coordinator of an older release is alive."""

_STAMP, _PROGRESS, _LOCK = "nasq:format", "nasq:upgrade", "nasq:upgrade:lock"
_LOCK_MILLISECONDS = 15_000
_POLL_SECONDS = 0.1

_MIGRATIONS: dict[int, Callable[[Redis, str], Iterator[Transaction]]] = {1: from_format_1.transactions}
"""The migrations, by the format that they upgrade from. Each is given the cursor from which to resume."""


def ensure_format(connection: LedgerConnection, upgrade: Upgrade) -> None:
    """Check that the ledger has this release's format, and upgrade it if needed and `upgrade` allows.

    Blocks until the upgrade is done. Raises NasqError if the ledger cannot be brought to this format.
    """
    give_up_at = None
    while True:
        try:
            connection.run(query_requests.Ping())
            return
        except OlderFormat as older:
            if upgrade == "never":
                raise
            with connection.plain() as redis:
                live = [] if upgrade == "now" or redis.exists(_PROGRESS) else _live_members(redis)
                if not live:
                    _try_to_upgrade(redis, connection.address.shown)
                elif give_up_at is None:  # a member that was killed counts as alive until its lease ends
                    give_up_at = time.monotonic() + max(seconds for _, seconds in live) + 1
                    log.warning("%s; waiting to see whether its fleet still runs", older.summary)
                elif time.monotonic() > give_up_at:
                    raise NasqError(
                        f"{older.summary}, and {live[0][0]} still runs that release; stop the fleet's "
                        "workers and coordinator, then start them with this release"
                    ) from None
        time.sleep(_POLL_SECONDS)


def _live_members(redis: Redis) -> list[tuple[str, float]]:
    """Return the name of each live worker and coordinator, and the seconds until it counts as gone."""
    now = redis.time()[0] * 1000
    members = redis.hgetall("nasq:members")
    live = redis.zrangebyscore("nasq:members:expiry", now + 1000, "+inf", withscores=True)
    return [(json.loads(members[id])["name"], (expiry - now) / 1000) for id, expiry in live if id in members]


def _try_to_upgrade(redis: Redis, shown_address: str) -> None:
    """Apply one migration, unless another process holds the lock or takes it over."""
    token = secrets.token_hex(8).encode()
    if not redis.set(_LOCK, token, nx=True, px=_LOCK_MILLISECONDS):
        return
    with suppress(WatchError):
        progress = redis.hgetall(_PROGRESS)
        source = int(progress.get(b"from") or redis.get(_STAMP) or 0)
        if source in _MIGRATIONS:
            log.warning("Upgrading the ledger at %s from format %d", shown_address, source)
            _commit(redis, token, [("SET", _STAMP, source + 1), ("HSET", _PROGRESS, "from", source)])
            for commands, cursor in _MIGRATIONS[source](redis, progress.get(b"cursor", b"").decode()):
                _commit(redis, token, [*commands, ("HSET", _PROGRESS, "cursor", cursor)])
        _commit(redis, token, [("DEL", _PROGRESS, _LOCK)])


def _commit(redis: Redis, token: bytes, commands: list[tuple[object, ...]]) -> None:
    """Run Redis commands in one transaction, and extend the upgrade lock.

    Raises WatchError if the lock has been lost.
    """
    with redis.pipeline() as transaction:
        transaction.watch(_LOCK)
        if transaction.get(_LOCK) != token:
            raise WatchError
        transaction.multi()
        transaction.pexpire(_LOCK, _LOCK_MILLISECONDS)
        for command in commands:
            transaction.execute_command(*command)
        transaction.execute()
