"""What the other types are built from."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

SHARED_FLEET = ""
"""The fleet id of jobs that run on the shared workers, not on workers that a client started for itself."""

_T = TypeVar("_T")
# Lua has one empty table, which Redis writes as either JSON container.
Items = Annotated[list[_T], BeforeValidator(lambda items: items or [])]
Table = Annotated[dict[str, _T], BeforeValidator(lambda table: table or {})]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class JobRef(FrozenModel):
    job: str
    fleet: str
