"""Read a job's secrets from this process's variables."""

import json
import os
from collections.abc import Mapping

from nasq.errors import InputError
from nasq.job_code.bundle import Bundle
from nasq.settings import read_dotenv
from nasq.spec.job import NasJobSpec
from nasq.spec.secrets import SHORTEST_SECRET


def read_secrets(spec: NasJobSpec) -> dict[str, str]:
    """Return the value of each of a job's secrets, from the environment or else from `.env`."""
    if not spec.secrets:
        return {}
    in_file, values = read_dotenv(), {}
    for name in spec.secrets:
        value = os.environ.get(name) or in_file.get(name)
        if not value:
            raise InputError(f"secrets: {name} is not set; export it, or put it in .env in this folder")
        if len(value.strip()) < SHORTEST_SECRET:
            raise InputError(
                f"secrets: {name} has fewer than {SHORTEST_SECRET} characters, which is too short to be "
                "masked in logs; if it is no secret, put it in a stage's `env`"
            )
        values[name] = value
    return values


def check_not_stored(secrets: Mapping[str, str], spec: NasJobSpec, code: Bundle) -> None:
    """Raise InputError if a secret's value is in a job's code or spec, which everyone can read."""
    if not secrets:
        return
    advice = "which backups and downloads would then hold too; read it from the variable instead"
    names = code.names()
    for path, content in zip(names, code.read(names), strict=True):
        for name, value in secrets.items():
            if os.fsencode(value.strip()) in content:
                raise InputError(f"secrets: the value of {name} is in the code's file {path}, {advice}")
    for field, written in spec.model_dump(mode="json").items():
        for name, value in secrets.items():
            if json.dumps(value.strip())[1:-1] in json.dumps(written):
                raise InputError(f"secrets: the value of {name} is in the job's `{field}`, {advice}")
