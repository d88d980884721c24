"""Fill the placeholders of a job's command, such as `{lr}` and `{nasq.output_dir}`, and append its flags."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from nasq.launchers.flags import flag_words
from nasq.spec.distributions import Choice, Subset
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import Params, as_word, flatten

_ALWAYS = ("nasq.output_dir", "nasq.checkpoint_dir", "nasq.seed", "nasq.trial", "nasq.stage")
_DATA_PREFIX = "nasq.data."

Presence = Literal["always", "sometimes", "never"]

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_LIKE_A_NAME = re.compile(r"(?<!\$)\{([^\W\d][\w.-]*)\}")
"""Braces that may be meant as a placeholder, unlike JSON, `${HOME}` or a regular expression's `{2}`."""


def own_names(data: Iterable[str]) -> list[str]:
    """Return the placeholders that nasq fills itself in a job with data of these names."""
    return [*_ALWAYS, *(_DATA_PREFIX + name for name in data)]


def likely_placeholders(word: str) -> list[str]:
    return _LIKE_A_NAME.findall(word)


def filled_command(
    job: TrialJobSpec, params: Params, space: Space | None, own: Mapping[str, str]
) -> list[str]:
    """Return the job's command for one architecture. Braces that name nothing are kept.

    `own` has the values of `own_names`. `space` is None if it is learned from an Optuna objective.
    """
    words, values = job.command or [], {**own, **flatten(params)}

    def is_inactive(word: str) -> bool:
        if space is None:
            return any(name not in values for name in likely_placeholders(word))
        return any(n not in values and presence(space, n) != "never" for n in _PLACEHOLDER.findall(word))

    appended = []
    if job.flags:
        named = {name for word in words for name in _PLACEHOLDER.findall(word)}
        appended = flag_words(job.flags, space or Space({}), params, named)
        dropped = {index for index, word in enumerate(words) if index and is_inactive(word)}
        dropped |= {index - 1 for index in dropped if _is_value_of(words[index - 1], words[index], job)}
        words = [word for index, word in enumerate(words) if index not in dropped]
    filled = [_PLACEHOLDER.sub(lambda name: as_word(values.get(name[1], name[0])), word) for word in words]
    return filled + appended


def _is_value_of(before: str, word: str, job: TrialJobSpec) -> bool:
    """Whether `before` is an option, and `word` its value."""
    stands_alone = word.startswith("-") or (job.flags == "hydra" and "=" in word)
    return bool(re.fullmatch(r"--?[^\W\d][^=]*", before)) and not stands_alone


def presence(node: Node, path: str) -> Presence:
    """Return which of a space's architectures have a value at a dotted path."""
    if not path:
        return "always"
    name, _, rest = path.partition(".")
    if isinstance(node, Space):
        if name in node.root:
            return presence(node.root[name], rest)
        return "never"
    if isinstance(node, Branch):
        if path == "kind":
            return "always"
        return _of_any([presence(o, path) for o in node.options.values()])
    if isinstance(node, Choice):
        return _in_values(node.values, path)
    index = None
    if re.fullmatch(r"0|[1-9][0-9]{0,8}", name):
        index = int(name)
    if isinstance(node, Subset) and index is not None and index < node.size:
        if rest:
            return _in_values(node.values, rest)
        return "always"
    if isinstance(node, Repeat) and index is not None and index < node.max:
        cases = [presence(node.of, rest)]
        if index >= node.min:
            cases.append("never")
        return _of_any(cases)
    return "never"


def _in_values(values: list[Any], path: str) -> Presence:
    found = {path in flatten(value) for value in values}
    if found == {True}:
        return "always"
    if found == {False}:
        return "never"
    return "sometimes"


def _of_any(cases: list[Presence]) -> Presence:
    if len(set(cases)) == 1:
        return cases[0]
    return "sometimes"
