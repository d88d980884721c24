"""Read an Optuna study, and convert it to a nasq job that has ended."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from nasq.errors import InputError, NasqError, did_you_mean
from nasq.ledger.commands.imported import ImportedTrial
from nasq.model.records import TrialState
from nasq.runtime import suggestions
from nasq.runtime.values import as_json, as_number
from nasq.spec.job import NasJobSpec
from nasq.spec.loader import OPTUNA_JOURNAL_START, SQLITE_HEADER


class ImportedStudy(NamedTuple):
    spec: NasJobSpec
    trials: list[ImportedTrial]
    unfinished: int
    """How many trials are left out, since they were running or waiting."""


def read_study(storage: str, name: str | None) -> ImportedStudy:
    """Read a study from a database's URL, a SQLite file or a journal file. The storage is not changed.

    Without `name`, the storage must have only one study.
    """
    try:
        import optuna
    except ImportError:
        raise NasqError("to import a study, install Optuna: pip install 'nasq[optuna]'") from None
    shown = _without_password(storage)
    try:
        opened = _open(optuna, storage, shown)
        names = optuna.get_all_study_names(opened)
        if name not in names and (name is not None or len(names) != 1):
            if names:
                hint = did_you_mean(name or "", names)
            else:
                hint = "it has none"
            if name:
                raise InputError(f"{shown} has no study {name!r}; {hint}")
            raise InputError(f"{shown}: add --study NAME; {hint}")
        study = optuna.load_study(study_name=name or names[0], storage=opened)
        every, names = study.get_trials(deepcopy=False), study.metric_names
        _correct_times(optuna, opened, every)
    except InputError:
        raise
    except Exception as error:  # each database's driver has errors of its own
        root = error.__cause__ or error
        cause = str(getattr(root, "orig", root)).partition("\n")[0]
        raise InputError(
            f"cannot read Optuna's studies from {shown}: {cause.replace(storage, shown)}"
        ) from None
    finished = [trial for trial in every if trial.state.is_finished()]
    if not finished:
        raise InputError(f"study {study.study_name!r} has no finished trial")
    names = names or ["value", *(f"value_{index}" for index in range(1, len(study.directions)))]
    metric, *others = (
        {"name": n, "goal": d.name.lower()} for n, d in zip(names, study.directions, strict=True)
    )
    job = {"protocol": "optuna", "function": "imported:objective"}
    search = {
        "max_trial_count": len(finished),
        "max_parallel_trial_count": 1,
        "keep_files": "all",
        "job": job,
    }
    spec = NasJobSpec.checked(
        {"name": study.study_name[:200], "metric": metric, "objectives": others, "search": search}
    )
    return ImportedStudy(spec, [_trial(each, names) for each in finished], len(every) - len(finished))


def _without_password(storage: str) -> str:
    def masked(found: re.Match[str]) -> str:
        if found[2]:
            return "password=***"
        return f"{found[1]}:***@"

    return re.sub(r"(?<=://)([^:/@]*):.*@|(password=)[^&]*", masked, storage)


def _open(optuna: Any, storage: str, shown: str) -> Any:
    on_disk = re.fullmatch(r"sqlite(?:\+\w+)?:///(?!file:)([^?]*).*", storage)
    if "://" in storage and not on_disk:
        return optuna.storages.RDBStorage(storage, skip_table_creation=True)
    if on_disk:
        path = Path(unquote(on_disk[1])).expanduser()
        url = storage
    else:
        path = Path(storage).expanduser()
        url = f"sqlite:///{path}"
    if not path.is_file():
        raise InputError(f"{shown}: there is no file {path.absolute()}")
    with path.open("rb") as file:
        start = file.read(len(SQLITE_HEADER))
    if start == SQLITE_HEADER:
        return optuna.storages.RDBStorage(url, skip_table_creation=True)
    if not start.startswith(OPTUNA_JOURNAL_START):
        raise InputError(f"{shown} is neither a SQLite database nor one of Optuna's journal files")
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))


def _correct_times(optuna: Any, storage: Any, trials: list[Any]) -> None:
    """Give trials their true times, in the local zone.

    A database's times have no zone. Optuna 5 writes and reads them as UTC, and earlier releases as local
    time. The database names the release that created it. A journal needs no correction.
    """
    if not isinstance(storage, optuna.storages.RDBStorage):
        return
    with storage.engine.connect() as connection:
        written_by = connection.exec_driver_sql("SELECT library_version FROM version_info").scalar()
    are_utc, were_read_as_utc = (
        int(each.partition(".")[0]) >= 5 for each in (written_by, optuna.__version__)
    )

    def corrected(time: datetime | None) -> datetime | None:
        if time is None or are_utc == were_read_as_utc:
            return time
        if are_utc:
            return time.replace(tzinfo=UTC).astimezone().replace(tzinfo=None)
        return time.astimezone(UTC).replace(tzinfo=None)

    for trial in trials:
        trial.datetime_start = corrected(trial.datetime_start)
        trial.datetime_complete = corrected(trial.datetime_complete)


def _trial(trial: Any, names: list[str]) -> ImportedTrial:
    numbers = {
        key: as_number(value) for key, value in trial.user_attrs.items() if type(value) in (int, float)
    }
    metrics = {key: value for key, value in numbers.items() if value is not None and key != "step"}
    if trial.intermediate_values:
        metrics[names[0]] = trial.intermediate_values[max(trial.intermediate_values)]
    metrics |= dict(zip(names, trial.values or (), strict=False))
    state, reason = _state(trial, metrics, names)
    ended_at = trial.datetime_complete or datetime.now()
    return ImportedTrial(
        state=state,
        reason=reason,
        suggested={
            name: _suggestion(trial.distributions[name], value) for name, value in trial.params.items()
        },
        metrics=metrics,
        attributes={"optuna_number": trial.number}
        | {key: as_json(each) for key, each in trial.user_attrs.items()},
        curve=trial.intermediate_values,
        started_at=trial.datetime_start or ended_at,
        ended_at=ended_at,
    )


def _state(trial: Any, metrics: dict[str, float], names: list[str]) -> tuple[TrialState, str | None]:
    if trial.state.name == "PRUNED":
        return "stopped", "stopped early: Optuna pruned it"
    if trial.state.name != "COMPLETE":
        return "failed", "it failed in Optuna"
    constraints = getattr(trial, "constraints", None) or dict(
        enumerate(trial.system_attrs.get("constraints") or ())
    )
    for name, excess in constraints.items():
        if excess > 0:
            return "infeasible", f"the constraint {name} is {excess:g}, above 0"
    for name in names:
        if not math.isfinite(metrics[name]):
            return "failed", f"{name} is {metrics[name]}"
    return "succeeded", None


def _suggestion(distribution: Any, value: Any) -> dict[str, Any]:
    if hasattr(distribution, "choices"):
        choice = suggestions.choice(distribution.choices)
        with suppress(ValueError):
            value = choice["values"][int(distribution.to_internal_repr(value))]
        return {"value": value, "distribution": choice}
    kind = int if type(distribution).__name__.startswith("Int") else float
    limits = (distribution.low, distribution.high, distribution.step, distribution.log)
    return {"value": kind(value), "distribution": suggestions.numbers(kind, *limits)}
