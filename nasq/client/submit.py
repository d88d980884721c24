"""Check a new job, and store it in the ledger."""

import logging
import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nasq.checks.code import checked_code
from nasq.checks.start import check_can_start
from nasq.client.admission import admit
from nasq.client.connection import Connection
from nasq.client.data import sending_data
from nasq.client.lookup import find_job, login
from nasq.client.secrets import check_not_stored, read_secrets
from nasq.client.warm_start import check_not_exhausted, earlier_results
from nasq.errors import InputError
from nasq.job_code.requirements import name_environments
from nasq.ledger.connection import NoSuchJob
from nasq.pilot.job import pilot_architectures
from nasq.runtime.suggestions import BY_USER
from nasq.spec.distributions import reject_value, short_json
from nasq.spec.job import NasJobSpec, source_job
from nasq.spec.values import Params, fingerprint, plain

log = logging.getLogger(__name__)


def submit_job(connection: Connection, given: Any, first: Iterable[Params]) -> str:
    """Start a job, and return its id. See `Client.submit`."""
    read, spec = connection.ledger.read, NasJobSpec.checked(given)
    set_owner(spec)
    check_can_start(spec)
    values = read_secrets(spec)
    architectures = _checked_first(spec, first)
    if spec.pilot and not architectures:
        architectures = pilot_architectures(spec, spec.pilot)
    try:
        spec.warm_start = [find_job(read, text).id for text in spec.warm_start]
        earlier = earlier_results(spec, read)
        if earlier and not architectures:
            check_not_exhausted(spec, earlier)
    except InputError as error:
        raise InputError(f"warm_start: {error}") from None
    admit(connection, spec)
    for warning in read.warnings():
        log.warning("Warning: %s", warning)
    code = checked_code(spec, connection.settings)
    check_not_stored(values, spec, code)
    source = source_job(given)
    with suppress(NoSuchJob):
        if source and read.code_version(source).digest != code.digest:
            log.warning(
                f"Warning: this sends the code that is in {spec.code} now, which is not what job {source} "
                "ran. For that, set spec.code = job.download(FOLDER, code=True)"
            )
    job = new_job_id()
    name_environments(spec, code, job)
    with sending_data(connection, spec, job):
        outbox = connection.ledger.client.create(
            job, connection.fleet, spec, code, architectures, earlier, values
        )
    connection.send(outbox)
    return job


def new_job_id() -> str:
    return secrets.token_hex(5)


def set_owner(spec: NasJobSpec) -> None:
    """Make the user of this process the job's submitter, and its owner unless it names one."""
    is_by_default = spec.owner in (None, spec.submitter)  # as in a spec that was read from another job
    spec.submitter = login()
    if is_by_default:
        spec.owner = spec.submitter


def checked_architecture(spec: NasJobSpec, params: Any, *path: str | int) -> Params:
    """Validate an architecture that a user has written. For an Optuna objective, any part of one will do."""
    if not spec.learns_space:
        return spec.space.architecture(params, *path)
    try:
        params = plain(params)
        if not isinstance(params, dict):
            raise ValueError(f"expected a mapping, not {short_json(params)}")
    except ValueError as error:
        reject_value(path, str(error))
    return params | {BY_USER: True}


def _checked_first(spec: NasJobSpec, first: Iterable[Params]) -> list[Params]:
    """Return the baseline, and the architectures that the user wants to try first, without duplicates."""
    if isinstance(first, dict):
        raise InputError("first: expected a list of architectures; put this one in a list")
    checked = [checked_architecture(spec, params, "first", index) for index, params in enumerate(first)]
    counted = "architectures"
    if spec.baseline is not None:
        checked.insert(0, spec.baseline | ({BY_USER: True} if spec.learns_space else {}))
        counted += " with the baseline"
    given = {fingerprint(params): params for params in checked}
    if len(given) > spec.search.trial_limit:
        raise InputError(f"first: has {len(given)} {counted}, more than search.max_trial_count")
    return list(given.values())
