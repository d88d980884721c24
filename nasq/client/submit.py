"""Prepare a new job: its id, its owner, and the architectures that the user wants to try first."""

import secrets
from collections.abc import Iterable
from typing import Any

from nasq.client.lookup import find_job, login
from nasq.errors import InputError
from nasq.ledger.queries import Queries
from nasq.runtime.suggestions import BY_USER
from nasq.spec.distributions import reject_value, short_json
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint, plain


def new_job_id() -> str:
    return secrets.token_hex(5)


def set_owner(spec: NasJobSpec) -> None:
    """Make the user of this process the job's submitter, and its owner unless it names one."""
    is_by_default = spec.owner in (None, spec.submitter)  # as in a spec that was read from another job
    spec.submitter = login()
    if is_by_default:
        spec.owner = spec.submitter


def warm_start_ids(spec: NasJobSpec, read: Queries) -> list[str]:
    """Return the whole ids of the jobs in `spec.warm_start`."""
    try:
        return [find_job(read, text).id for text in spec.warm_start]
    except InputError as error:
        raise InputError(f"warm_start: {error}") from None


def checked_architecture(spec: NasJobSpec, params: Any, *path: str | int) -> Params:
    """Validate an architecture that a user has written. For an Optuna objective, any part of one will do."""
    if not spec.learns_space:
        return spec.space.architecture(params, *path)
    try:
        if not isinstance(params := plain(params), dict):
            raise ValueError(f"expected a mapping, not {short_json(params)}")
    except ValueError as error:
        reject_value(path, str(error))
    return params | {BY_USER: True}


def checked_first(spec: NasJobSpec, first: Iterable[Params]) -> list[Params]:
    """Validate the architectures that the user wants to try first, and drop duplicates."""
    if isinstance(first, dict):
        raise InputError("first: expected a list of architectures; put this one in a list")
    checked = (checked_architecture(spec, params, "first", index) for index, params in enumerate(first))
    given = {fingerprint(params): params for params in checked}
    if len(given) > spec.search.trial_limit:
        raise InputError(f"first: has {len(given)} architectures, more than search.max_trial_count")
    return list(given.values())
