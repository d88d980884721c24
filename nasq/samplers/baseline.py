"""Recognize a job's baseline among its trials. It is the only one that may lie outside the space."""

import math

from nasq.runtime.suggestions import BY_USER
from nasq.spec.baseline import is_in_space
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint, flatten


class Baseline:
    """The baseline of one job. If the job has none, no params match it."""

    def __init__(self, spec: NasJobSpec) -> None:
        self._params = spec.baseline
        self._key: str | None = None
        self.outside_key: str | None = None
        """Its hash, if it is not an architecture of the space. A learned space is not known to lack it."""
        if spec.baseline is not None:
            self._key = fingerprint(spec.baseline)
            if not spec.learns_space and not is_in_space(spec.baseline, spec.space):
                self.outside_key = self._key

    def matches(self, params: Params) -> bool:
        """Return whether these are the baseline's params, which may be marked as a user's choice."""
        if BY_USER in params:
            params = {name: value for name, value in params.items() if name != BY_USER}
        return params == self._params and fingerprint(params) == self._key  # the first test is faster

    def matches_but_for_rounding(self, params: Params) -> bool:
        """Return whether these are the baseline's params, as encoding and decoding may give them back."""
        if not self._params:
            return False
        own, other = flatten(self._params), flatten(params)
        return own.keys() == other.keys() and all(_is_close(own[path], other[path]) for path in own)

    def is_outside(self, params: Params) -> bool:
        """Return whether these are the params of a baseline that is not in the space.

        Its result is that of no architecture, so no model of the space may learn from it.
        """
        return self.outside_key is not None and self.matches(params)


def _is_close(one: object, other: object) -> bool:
    """Compare two values at one path. The items of a list or a dict have paths of their own."""
    if isinstance(one, float | int) and isinstance(other, float):
        return math.isclose(one, other)
    return isinstance(one, dict | list) or one == other
