"""How large a job file may be, and a quick look for one that is larger."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from _ruamel_yaml import CParser
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_CHARACTERS = 10_000_000
"""Both with aliases expanded. Keys count as values."""
MAX_DEPTH = 64

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


def excess(values: int, characters: int, depth: int) -> str | None:
    if depth > MAX_DEPTH:
        return TOO_DEEP
    if values > MAX_VALUES:
        return f"expands to more than {MAX_VALUES:,} values"
    return f"expands to more than {MAX_CHARACTERS:,} characters" if characters > MAX_CHARACTERS else None


def skim(text: str, refuse: Callable[[int, str], NoReturn]) -> None:
    """Call `refuse` with a line and a cause if the text is past a limit.

    The parser that reads YAML 1.2 takes many seconds over a large file. This one knows only 1.1, so whatever
    it cannot read is left to the other.
    """
    text = re.sub(r"\\u[dD][89a-fA-F]", r"\\u00", text)  # half of an emoji, as JSON writes it, would stop it
    parser, values, characters = CParser(text), 0, 0
    opened: list[tuple[str | None, int, int]] = []
    sizes: dict[str | None, tuple[int, int]] = {}
    with suppress(YAMLError, UnicodeError):
        while event := parser.get_event():
            if isinstance(event, CollectionStartEvent):
                opened.append((event.anchor, values, characters))
                values += 1
            elif isinstance(event, CollectionEndEvent):
                anchor, *before = opened.pop()
                sizes[anchor] = (values - before[0], characters - before[1])
            elif isinstance(event, ScalarEvent | AliasEvent):
                if isinstance(event, ScalarEvent):
                    sizes[event.anchor] = (1, len(event.value))
                more = sizes.get(event.anchor, (1, 0))
                values, characters = values + more[0], characters + more[1]
            if cause := excess(values, characters, len(opened) - 1):
                refuse(event.start_mark.line + 1, cause)
