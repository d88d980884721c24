"""The list of members that a process keeps, so that Redis sends it only when it has changed."""

from functools import lru_cache
from typing import Any, NamedTuple

from nasq.model.fleet import FleetSnapshot
from nasq.model.members import Member

_DRAINING = "it is draining"


class Roster(NamedTuple):
    """The members of all fleets, as of one version of their list. Redis sends it only when it has changed."""

    version: str = ""
    members: tuple[Member, ...] = ()


class RosterCache:
    """Holds the last roster that a process has read. It is safe to share between threads."""

    def __init__(self) -> None:
        self.roster = Roster()

    def snapshot(self, known: Roster, reply: dict[str, Any]) -> FleetSnapshot:
        """Build a snapshot from the reply to a request that named the version of `known`."""
        if "members" in reply:
            members = (_parse_member(each, frozenset(reply["draining"])) for each in reply["members"])
            known = Roster(reply.get("version", ""), tuple(sorted(members, key=_smallest_first)))
            self.roster = known
        expired = set(reply["expired"])
        live = [member for member in known.members if member.id not in expired]
        gone = [member for member in known.members if member.id in expired]
        return FleetSnapshot.model_validate(reply | {"live": live, "gone": gone})


@lru_cache(maxsize=4096)
def _parse_member(text: str, draining: frozenset[str]) -> Member:
    member = Member.model_validate_json(text)
    if member.slots and member.name in draining:
        return member.model_copy(update={"draining": True, "trouble": _DRAINING})
    return member


def _smallest_first(member: Member) -> tuple[int, str]:
    """Order workers as the scheduler tries them, so that large GPUs stay free for large trials."""
    return member.largest_gpu, member.id
