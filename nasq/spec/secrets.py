"""The names of a job's secrets. Their values are in no spec."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from nasq.spec.fields import as_list, refuse
from nasq.spec.trial import check_settable

SHORTEST_SECRET = 8
"""A shorter value would occur in logs by chance, and masking it would change the metrics in them."""


def _variable_names(given: Any) -> list[str]:
    """Accept one name or a list of them. No error quotes a value, which may be a secret itself."""
    names = as_list(given)
    for index, name in enumerate(names):
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w{0,127}", name, re.ASCII):
            refuse("give only the names of variables, as in [HF_TOKEN]; nasq reads them at submit", index)
        check_settable(name, index)
    return list(dict.fromkeys(names))


SecretNames = Annotated[list[str], Field(max_length=64), BeforeValidator(_variable_names)]
