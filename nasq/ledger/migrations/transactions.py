"""What a migration is given, and what it yields."""

from typing import Any, NamedTuple

Redis = Any
"""A redis-py client that returns bytes. The library's own annotations allow for every kind of client."""
Command = tuple[object, ...]


class Transaction(NamedTuple):
    """Redis commands to run atomically, and the cursor from which the migration resumes after them."""

    commands: list[Command]
    cursor: str
