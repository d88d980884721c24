"""Write a trial's parameters as command-line words, for argparse or for Hydra."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from nasq.errors import InputError
from nasq.spec.space import Branch, Node, Space
from nasq.spec.trial import Flags
from nasq.spec.values import Params, as_word

_HYDRA_NAME = re.compile(r"[A-Za-z_][\w-]*(\.[\w-]+)*", re.ASCII)
_HYDRA_KEYWORDS = ("true", "false", "null", "inf", "nan")


class UnsendableError(InputError):
    """A parameter cannot be written so that the script's parser would read it back."""


def flag_words(flags: Flags, space: Space, params: Params, named: set[str]) -> list[str]:
    """Return the words for each active parameter, except those that the dotted paths in `named` stand for."""
    if flags == "argparse":
        write = _argparse_words
    else:
        write = _hydra_words
    return [word for path, value in _parameters(space, params, "", named) for word in write(path, value)]


def _parameters(node: Node | None, value: Any, path: str, named: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each parameter. A branch's value is the name of its option.

    A baseline's values need not have the shapes that the space gives them.
    """
    if path in named:
        return
    if isinstance(node, Branch) and isinstance(value, dict):
        if "kind" in value and f"{path}.kind" not in named:
            yield path, value["kind"]
        node = node.options.get(str(value.get("kind")), Space.model_construct({}))
        value = {name: item for name, item in value.items() if name != "kind"}
    if isinstance(node, Space) and isinstance(value, dict):
        for name, item in value.items():
            item_path = f"{path}.{name}" if path else name
            yield from _parameters(node.root.get(name), item, item_path, named)
    elif not any(each.startswith(f"{path}.") for each in named):
        yield path, value


def _argparse_words(path: str, value: Any) -> list[str]:
    option = f"--{path}"
    if value is None or value is False:
        return []
    if value is True:
        return [option]
    is_plain_list = isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    items = value if is_plain_list else [value]
    if "--" in items:
        raise UnsendableError(f"{path}: argparse takes the text -- for the end of the options")
    if len(items) == 1:
        word = as_word(items[0])
        if word.startswith(("-", "@")):
            return [f"{option}={word}"]
        return [option, word]
    for item in items:
        if isinstance(item, str) and item.startswith("-") and not re.fullmatch(r"-(\d*\.?\d+)?", item):
            raise UnsendableError(f"{path}: argparse would take {item!r:.80} in a list for an option")
    return [option, *(_without_exponent(item) or as_word(item) for item in items)]


def _without_exponent(value: Any) -> str | None:
    """Write a negative float in plain digits, since argparse takes `-1e-05` for an option."""
    if isinstance(value, float) and value < 0:
        return format(Decimal(repr(value)), "f")
    return None


def _hydra_words(path: str, value: Any) -> list[str]:
    if not _HYDRA_NAME.fullmatch(path):
        raise UnsendableError(f"{path}: Hydra's names have only ASCII letters, digits, _ and -")
    return [f"{path}={_hydra_value(path, value)}"]


def _hydra_value(path: str, value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(_hydra_value(path, item) for item in value)}]"
    if isinstance(value, dict):
        pairs = (f"{_hydra_key(path, key)}:{_hydra_value(path, item)}" for key, item in value.items())
        return f"{{{','.join(pairs)}}}"
    if not isinstance(value, str) or _needs_no_quotes(value):
        return as_word(value)
    if value == "???":
        raise UnsendableError(f"{path}: Hydra takes the text ??? for a missing value")
    # First against OmegaConf's interpolation, and then for the quotes.
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    escaped = re.sub(r"(\\+)(?='|\Z)", r"\1\1", escaped).replace("'", r"\'")
    return f"'{escaped}'"


def _hydra_key(path: str, key: str) -> str:
    if not _needs_no_quotes(key):
        raise UnsendableError(f"{path}: Hydra cannot quote {key!r:.80} as the key of a dict")
    return key


def _needs_no_quotes(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII)) and text.lower() not in _HYDRA_KEYWORDS
