"""Read a CSV file. What could be misread is refused, with its line and its column."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "?"]  # what stands for no value, in any letter case
DECIMAL = None  # "." or ",", for a file whose numbers do not show which it uses

SEPARATORS = ";\t,|"
LINES_ABOVE_HEADER = 50
# Full-width characters, the typographic minus and apostrophe, and control or zero-width characters.
PLAIN_CHARACTERS = {
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **{0x2212: "-", 0x2019: "'"},
    **dict.fromkeys([*range(0x20), 0x200B, 0x200E, 0x200F, 0xFEFF], ""),
}
SIGN = r"[$£¥%\u20a0-\u20bf]"  # of a currency, or percent
# A sign before the digits, a sign after them, or a word such as kg or °C after them.
UNIT = re.compile(rf"(?:^|(?<=^[-+(])){SIGN} ?| ?{SIGN}(?=[-)]?$)|(?<=\d) ?(?:°|[^\W\d_])[^\d\s)]*$")
NUMBERS = {  # by decimal mark: without thousands separators, or with them
    mark: re.compile(
        rf"[-+]?(?:(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?"
        rf"|[1-9]\d{{0,2}}(?P<thousands>[{other}' ])(?:\d{{2,3}}(?P=thousands))*\d{{3}}(?:[{mark}]\d+)?)"
    )
    for mark, other in (".,", ",.")
}


class TableError(ValueError):
    """The file or a setting needs a correction, which the message gives."""


class Column:
    """A column's cells as text. Each different text is kept, and read, only once."""

    def __init__(self, cells: Any) -> None:
        places: dict[str, int] = {}
        self.codes = np.array([places.setdefault(text, len(places)) for text in cells])
        self.texts = np.array(list(places), object)

    @cached_property
    def categories(self) -> Any:
        return np.array([category(text) for text in self.texts], object)

    @cached_property
    def readings(self) -> Any:
        fields = [("unit", object), ("with_point", float), ("with_comma", float)]
        return np.array([read_number(text) for text in self.texts], fields)


@dataclass
class Table:
    """A file's rows, or some of them. The columns' names are in lower case."""

    file: str
    decimal_mark: str | None
    columns: dict[str, Column]
    lines: Any  # each row's line in the file
    positions: Any  # each row's index in the columns

    def rows(self, chosen: Any) -> Table:
        return replace(self, lines=self.lines[chosen], positions=self.positions[chosen])

    def _by_row(self, column: str, by_text: Any) -> Any:
        return by_text[self.columns[column].codes[self.positions]]

    def cells(self, column: str) -> Any:
        return self._by_row(column, self.columns[column].texts)

    def matches(self, column: str, pattern: str) -> Any:
        """Return for each cell whether it starts with this regular expression."""
        match = re.compile(pattern).match
        return self._by_row(column, np.array([bool(match(text)) for text in self.columns[column].texts]))

    def categories(self, column: str) -> Any:
        """Return a column in the form in which categories are compared, with "" for what is missing."""
        return self._by_row(column, self.columns[column].categories)

    def units(self, column: str) -> Any:
        return self._by_row(column, self.columns[column].readings["unit"])

    def numbers(self, column: str) -> Any:
        """Return a column as numbers, with NaN for what is missing."""
        with_point = self._by_row(column, self.columns[column].readings["with_point"])
        with_comma = self._by_row(column, self.columns[column].readings["with_comma"])
        is_text = np.isnan(with_point) & np.isnan(with_comma)
        self.refuse(
            column,
            is_text & self.matches(column, r"\d+([-./:])\d+(\1\d|$)"),
            "is a date, a time or a range, and not a number. Give its parts, such as the month, columns of "
            f'their own. In data.py, add {column!r}: "ignore" or "category" to KINDS',
        )
        self.refuse(
            column,
            is_text & (self.categories(column) != ""),
            "is not a number. Correct it, or add it to MISSING in table.py. If the column is not of numbers, "
            f'add {column!r}: "category" or "ignore" to KINDS in data.py',
        )
        numbers, others = with_point, with_comma
        if self.decimal_mark == ",":
            numbers, others = with_comma, with_point
        self.refuse(
            column,
            np.isnan(numbers) & ~is_text,
            f"is not a number with {self.decimal_mark!r} as the decimal mark. Use one mark in the whole "
            "file. DECIMAL in table.py sets the mark",
        )
        self.refuse(column, np.abs(numbers) > 1e38, "is too large for a 32-bit number")
        if DECIMAL is None:
            self._refuse_ambiguous(column, numbers, others)
        return numbers

    def _refuse_ambiguous(self, column: str, numbers: Any, others: Any) -> None:
        """Read 1,234 as 1234 only where the column also has a number such as 1,234.5 or 1,234,567."""
        is_ambiguous = np.abs(numbers - others) > 0
        if not is_ambiguous.any():
            return
        if self.decimal_mark is not None:
            other_mark = {".": ",", ",": "."}[self.decimal_mark]
            has_separator = self.matches(column, f".*[{other_mark}]") & ~np.isnan(numbers)
            if (has_separator & ~is_ambiguous).any():
                return
            is_ambiguous &= np.abs(numbers) > np.abs(others)
        cause = 'has either a decimal mark or a thousands separator. Set DECIMAL in table.py to "." or ","'
        self.refuse(column, is_ambiguous, cause)

    def describe(self, column: str, is_wrong: Any, cause: str) -> str:
        """Say where the first of some cells of a column is, and what is wrong with it."""
        first, count = is_wrong.argmax(), is_wrong.sum()
        place = f"{self.file}, line {self.lines[first]}, column {column!r}"
        if count > 1:
            place += f" (first of {count} such lines)"
        return f"{place}: {self.cells(column)[first]!r:.60} {cause}"

    def refuse(self, column: str, is_wrong: Any, cause: str) -> None:
        """Raise an error if any cell of a column is wrong."""
        if is_wrong.any():
            raise TableError(self.describe(column, is_wrong, cause))


def plain(name: str) -> str:
    """Return a name in the form in which names are compared."""
    words = [word.translate(PLAIN_CHARACTERS) for word in unicodedata.normalize("NFC", name).split()]
    return " ".join(words).casefold()


def is_missing(text: str) -> bool:
    return text.casefold() in map(str.casefold, MISSING)


def category(text: str) -> str:
    """Return a text in lower case, without a final period. One tool writes 1.0 for 1, another 1,5 for 1.5."""
    if is_missing(text):
        return ""
    text = re.sub(r"(?<=\w)\.$", "", plain(text))
    number = re.fullmatch(r"(-?\d+)[.,](\d+)", text)
    if number is None:
        return text
    if number[2] in ("0", "00"):
        return number[1]
    return text.replace(",", ".")


def read_number(text: str) -> tuple[str, float, float]:
    """Return a text's unit, and its value with "." and with "," as the decimal mark, or NaN for none."""
    if is_missing(text):
        return "", math.nan, math.nan
    text = text.translate(PLAIN_CHARACTERS)
    unit = "".join(each.strip() for each in UNIT.findall(text))
    text = UNIT.sub("", text)
    if text.startswith("(") and text.endswith(")"):  # accounts write (5) or 5- for -5
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    return unit, number_with(".", text), number_with(",", text)


def number_with(mark: str, text: str) -> float:
    found = NUMBERS[mark].fullmatch(text)
    if found is None:
        return math.nan
    if found["thousands"]:
        text = text.replace(found["thousands"], "")
    return float(text.replace(",", "."))


def read(file: Path, needed: list[str]) -> Table:
    """Read a file that must have the `needed` columns."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TableError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise TableError(
            f'{file.name}, line {line}: this is not UTF-8 text. Save it as "CSV UTF-8"'
        ) from None
    return parse(file.name, text, needed)


def parse(file: str, text: str, needed: list[str]) -> Table:
    """Split a file's text into cells. Empty rows, and what is above the header, are left out."""
    csv.field_size_limit(2**31 - 1)
    separator, start = find_header(text, needed)
    rows = split_rows(file, unicodedata.normalize("NFC", text), separator, start)
    if not rows:
        raise TableError(f"{file} is empty")
    start = min(rows)
    names = [plain(name) or f"column {number}" for number, name in enumerate(rows.pop(start), 1)]
    for name in needed:
        if name not in names:
            raise TableError(f"{file}, line {start}: there is no column {name!r}, only {', '.join(names)}")
    for name, count in Counter(names).items():
        if count > 1:
            raise TableError(f"{file}, line {start}: {count} columns are named {name!r}")
    for line, cells in rows.items():
        if len(cells) != len(names):
            raise TableError(
                f"{file}, line {line}: the header has {len(names)} fields, and this line has {len(cells)}. "
                f"Complete or delete it, or put quotes around a value that contains {separator!r}"
            )
    if not rows:
        raise TableError(f"{file} has no rows below its header")
    columns = dict(zip(names, map(Column, zip(*rows.values()))))
    return Table(
        file, find_decimal_mark(columns, separator), columns, np.array(list(rows)), np.arange(len(rows))
    )


def find_header(text: str, needed: list[str]) -> tuple[str, int]:
    """Return the separator and the number of the first line that has the most of the needed names."""
    lines = list(islice(io.StringIO(text), LINES_ABOVE_HEADER + 1))
    scores = {(",", 1): (0, False, -1, 0)}  # for an empty file
    for separator in SEPARATORS:
        reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
        for row in reader:
            names = {plain(cell) for cell in row} - {""}
            scores[separator, line] = (len(names & set(needed)), len(names) > 1, -line, len(names))
            line = reader.line_num + 1
    return max(scores, key=lambda header: scores[header])


def split_rows(file: str, text: str, separator: str, start: int) -> dict[int, list[str]]:
    """Return the cells of each row from the line `start` on, by the row's first line."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            cells = [" ".join(cell.split()) for cell in row]
            if line >= start and any(cells):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"{file}, line {line}: a quote is misplaced or never closed ({error})") from None
    return rows


def find_decimal_mark(columns: dict[str, Column], separator: str) -> str | None:
    """Return the mark that most numbers need. 1,234 needs neither, as it may be 1234."""
    if DECIMAL not in (None, ".", ","):
        raise TableError(f'DECIMAL in table.py must be ".", "," or None, not {DECIMAL!r}')
    if DECIMAL is not None:
        return DECIMAL
    readings = np.concatenate([column.readings for column in columns.values()])
    has_point, has_comma = ~np.isnan(readings["with_point"]), ~np.isnan(readings["with_comma"])
    points, commas = (has_point & ~has_comma).sum(), (has_comma & ~has_point).sum()
    if commas > points:
        return ","
    if points or separator == ",":
        return "."
    return None
