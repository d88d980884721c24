"""Upgrade a ledger that an older release wrote: once, under a lock, and so that it can be interrupted.

An upgrade first saves a backup. It then stamps the ledger with this release's format, which stops older
processes from writing, and creates `nasq:upgrade`, which keeps newer ones waiting until every migration is
done. It applies small transactions, each of which also records how far it has come. Whoever takes the lock
next goes on from there.
"""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from redis import WatchError

from nasq._util.timer import RepeatingTimer
from nasq.errors import NasqError
from nasq.ledger import loader
from nasq.ledger.backup import backup_file, transfer
from nasq.ledger.connection import LedgerConnection, OlderFormat
from nasq.ledger.migrations import from_format_1, from_format_2
from nasq.ledger.migrations.transactions import Command, Redis, Transaction

log = logging.getLogger(__name__)

_STAMP, _PROGRESS, _LOCK = "nasq:format", "nasq:upgrade", "nasq:upgrade:lock"
_LOCK_MILLISECONDS = 15_000
_POLL_SECONDS = 0.1

_MIGRATIONS: dict[int, Callable[[Redis, str], Iterator[Transaction]]] = {
    1: from_format_1.transactions,
    2: from_format_2.transactions,
}
"""The migrations, by the format that they upgrade from. Each is given the cursor from which to resume."""


class Upgrade(NamedTuple):
    """Permission to upgrade a ledger of an older format. That stops any older process that still uses it."""

    backup_folder: Path | None
    """Where to save the ledger first. None is for a ledger that has just come from a backup."""


def ensure_format(connection: LedgerConnection, upgrade: Upgrade | None) -> None:
    """Check that the ledger has this release's format, and upgrade it if needed and `upgrade` allows.

    Blocks while any process upgrades it. Raises NasqError if the ledger cannot be brought to this format.
    """
    while True:
        try:
            connection.run("queries.ping", grows=False)
            return
        except OlderFormat:
            with connection.plain() as redis:
                if upgrade:
                    _try_to_upgrade(connection, redis, upgrade.backup_folder)
                elif not _is_being_upgraded(redis):
                    raise
        time.sleep(_POLL_SECONDS)


def _is_being_upgraded(redis: Redis) -> bool:
    """Return whether another process is upgrading the ledger, or has just finished."""
    if redis.exists(_LOCK):
        return True
    return int(redis.get(_STAMP) or 0) == loader.FORMAT and not redis.exists(_PROGRESS)


def _try_to_upgrade(connection: LedgerConnection, redis: Redis, backup_folder: Path | None) -> None:
    """Begin an upgrade or resume one, unless another process holds the lock or takes it over."""
    token = secrets.token_hex(8).encode()
    if not redis.set(_LOCK, token, nx=True, px=_LOCK_MILLISECONDS):
        return
    try:
        with suppress(WatchError):
            stamp, progress = int(redis.get(_STAMP) or 0), redis.hgetall(_PROGRESS)
            source = int(progress.get(b"from", stamp))
            if source not in _MIGRATIONS or stamp > loader.FORMAT:  # another process was quicker
                return
            if backup_folder and not progress and redis.exists("nasq:jobs"):
                _back_up(connection, redis, token, backup_folder)
            log.warning("Upgrading the ledger at %s from format %d", connection.address.shown, source)
            _migrate(redis, token, source, progress.get(b"cursor", b"").decode())
    finally:
        with suppress(WatchError):
            _commit(redis, token, [("DEL", _LOCK)])


def _back_up(connection: LedgerConnection, redis: Redis, token: bytes, folder: Path) -> None:
    """Save the ledger in a new file in `folder`. The lock is renewed meanwhile, as that can outlast it."""

    def renew_lock() -> None:
        with suppress(WatchError):  # the next commit finds that it is lost
            _commit(redis, token, [])

    renewal = RepeatingTimer(_LOCK_MILLISECONDS / 1000 / 5, renew_lock)
    renewal.start()
    try:
        saved = transfer.take(connection)
        try:
            path = backup_file.write_new(folder, saved)
        except NasqError as error:
            raise NasqError(
                f"the ledger at {connection.address.shown} was not upgraded, since it must be backed up "
                f"first: {error}; mend that, or set NASQ_HOME to a folder that can be written"
            ) from None
    finally:
        renewal.stop()
    log.warning("Saved a backup of the ledger, as it was before the upgrade, to %s", path)


def _migrate(redis: Redis, token: bytes, source: int, cursor: str) -> None:
    """Apply every migration from format `source` on. `cursor` says how far the first has come."""
    _commit(redis, token, [("SET", _STAMP, loader.FORMAT), ("HSET", _PROGRESS, "from", source)])
    for number in range(source, loader.FORMAT):
        for commands, reached in _MIGRATIONS[number](redis, cursor):
            _commit(redis, token, [*commands, ("HSET", _PROGRESS, "from", number, "cursor", reached)])
        cursor = ""
    _commit(redis, token, [("DEL", _PROGRESS)])


def _commit(redis: Redis, token: bytes, commands: list[Command]) -> None:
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
