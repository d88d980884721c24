"""Replace a job's secrets in what its trials write. Does no I/O."""

import json
import os
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from nasq.spec.secrets import SHORTEST_SECRET

MASK = b"***"


class Masker:
    """Masks the values of secrets in a stream, also where one is split between two pieces."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        longest_first = sorted({form for value in values for form in _forms(value)}, key=len, reverse=True)
        self._forms = longest_first
        self._pattern = re.compile(b"|".join(map(re.escape, longest_first)))
        halves = (form[: max(len(form) // 2, SHORTEST_SECRET)] for form in longest_first)
        self._first_halves = re.compile(b"|".join(map(re.escape, halves)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Return the stream's next bytes. An end that may be the start of a secret is held back."""
        if not self._forms:
            return data
        data = self._held + data
        unfinished = self._unfinished_from(data, 0)
        pieces, position = [], 0
        for found in self._pattern.finditer(data):
            if found.start() >= unfinished:
                break
            pieces += [data[position : found.start()], MASK]
            position = found.end()
            if position > unfinished:
                unfinished = self._unfinished_from(data, position)
        self._held = data[unfinished:]
        return b"".join([*pieces, data[position:unfinished]])

    def flush(self) -> bytes:
        """Return what was held back, since the stream has ended."""
        held, self._held = self._held, b""
        if not held:
            return b""
        return self._pattern.sub(MASK, held)

    def line(self, text: str) -> str:
        """Mask a message, which is no part of the stream. It may have been cut off within a secret."""
        if not self._forms:
            return text
        data, position = text.encode(errors="replace"), 0
        pieces: list[bytes] = []
        while True:
            found = self._first_halves.search(data, position)
            if not found:
                return b"".join([*pieces, data[position:]]).decode(errors="replace")
            start = found.start()
            pieces += [data[position:start], MASK]
            position = start + max(
                _common_length(form, data[start : start + len(form)]) for form in self._forms
            )

    def _unfinished_from(self, data: bytes, start: int) -> int:
        """Return the first position, from `start`, at which the rest of `data` is the start of a secret."""
        earliest = len(data)
        for form in self._forms:
            position = data.find(form[:1], max(start, len(data) - len(form) + 1), earliest)
            while position >= 0 and not form.startswith(data[position:]):
                position = data.find(form[:1], position + 1, earliest)
            if position >= 0:
                earliest = position
        return earliest


def _common_length(one: bytes, other: bytes) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071, as these are no paths


def _forms(value: str) -> set[bytes]:
    """Return a value as programs print it: plain, in JSON, in a `repr`, in a URL, and line by line."""
    raw = os.fsencode(value)
    texts = [value, value.strip(), *map(str.strip, value.splitlines())]
    texts += [quote(raw), quote(raw, safe=""), quote_plus(raw), repr(raw)[2:-1]]
    texts += [each[1:-1] for each in (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))]
    return {os.fsencode(text) for text in texts if len(text) >= SHORTEST_SECRET}
