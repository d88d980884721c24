"""The size limits of a job file, and a fast check of them before the file is parsed."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from _ruamel_yaml import CParser
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
"""Counted with YAML aliases expanded. A key counts as a value."""
MAX_CHARACTERS = 10_000_000
"""Counted with YAML aliases expanded."""
MAX_DEPTH = 64

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


def exceeded_limit(values: int, characters: int, depth: int) -> str | None:
    """Describe the limit that these sizes exceed, or return None if they are within all limits."""
    if depth > MAX_DEPTH:
        return TOO_DEEP
    if values > MAX_VALUES:
        return f"expands to more than {MAX_VALUES:,} values"
    return f"expands to more than {MAX_CHARACTERS:,} characters" if characters > MAX_CHARACTERS else None


def check_limits(text: str, refuse: Callable[[int, str], NoReturn]) -> None:
    """Call `refuse` with a line number and a cause if the text exceeds a size limit.

    The YAML 1.2 parser takes many seconds for a large file, so this check uses the C parser. That parser
    knows only YAML 1.1, so syntax errors are ignored here and left for the YAML 1.2 parser to report.
    """
    # The C parser stops at an escaped surrogate, which is how JSON writes each half of an emoji.
    text = re.sub(r"\\u[dD][89a-fA-F]", r"\\u00", text)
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
            if cause := exceeded_limit(values, characters, len(opened) - 1):
                refuse(event.start_mark.line + 1, cause)
