"""Check that the Redis user has the ACL permissions that Celery needs.

Without them, Celery would keep reconnecting for ever.
"""

import redis
from celery import Celery

from nasq.errors import NasqError
from nasq.model.outbox import COORDINATOR_QUEUE

# Redis answers from its ACL, and runs none of the commands.
_SCRIPT = "#!lua flags=no-writes\nreturn redis.acl_check_cmd(unpack(ARGV))"
_COMMANDS = (
    "PUBLISH /{db}.celeryev/task.sent message",
    "PSUBSCRIBE /{db}.celery.pidbox",
    "SADD _kombu.binding.{queue} member",
    "SMEMBERS _kombu.binding.{queue}",
    "LPUSH {queue} message",
    "BRPOP {queue} 1",
    "LLEN {queue}",
    "ZADD celery-taskset-meta-chord.j 0 member",
    "MULTI",
)


def check_permissions(app: Celery, shown_address: str) -> None:
    """Raise NasqError if Redis's ACL denies the app's user a command, key or channel that Celery needs."""
    client = app.backend.client
    database = client.get_connection_kwargs().get("db", 0)
    for command in _COMMANDS:
        words = command.format(db=database, queue=COORDINATOR_QUEUE).split()
        try:
            allowed = client.eval(_SCRIPT, 0, *words)
        except redis.RedisError as error:
            raise NasqError(f"Celery cannot use Redis at {shown_address}: {error}") from None
        if not allowed:
            raise NasqError(
                f"Redis at {shown_address} does not let this user run {' '.join(words[:2])}, which Celery "
                "needs; allow it with: ACL SETUSER NAME allkeys allchannels +@all -@admin"
            )
