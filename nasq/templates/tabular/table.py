"""Read a CSV file. What could be misread is refused, with its line and its column."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "?"]  # what stands for no value, in any letter case
DECIMAL = None  # "." or ",", for a file whose numbers do not show which it uses

SEPARATORS = ";\t,|"
LINES_ABOVE_HEADER = 50
NUMBER = r"[-+\u2212]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,3})?"
MAYBE_THOUSANDS = r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}"


class TableError(ValueError):
    """The file or a setting needs a correction, which the message gives."""


@dataclass
class Table:
    """A file's cells as text. The index has their line numbers, and the columns' names are in lower case."""

    file: str
    separator: str
    cells: Any
    _numbers: dict[str, Any] = field(default_factory=dict)

    def values(self, column: str) -> Any:
        """Return the cells of a column that are not missing."""
        cells, missing = self.cells[column], {plain(text) for text in MISSING}
        return cells[~cells.isin([text for text in cells.unique() if text.casefold() in missing])]

    def categories(self, column: str) -> Any:
        """Return a column in the form in which categories are compared, with "" for what is missing."""
        values = self.values(column)
        forms = {text: category(text) for text in values.unique()}
        return values.map(forms).astype(object).reindex(self.cells.index, fill_value="")

    def numbers(self, column: str) -> Any:
        """Return a column as numbers, with NaN for what is missing."""
        if column not in self._numbers:
            self._numbers[column] = self._read_numbers(column)
        return self._numbers[column]

    def _read_numbers(self, column: str) -> Any:
        values = self.values(column)
        self.refuse(
            values[~values.str.fullmatch(NUMBER)],
            "is not a plain number. Write it without units or thousands separators, or add it to MISSING in "
            "table.py. If the column is not of numbers, give its kind in KINDS in data.py",
        )
        mark = DECIMAL or self.decimal_mark
        if mark is None:
            self.refuse(
                values[values.str.fullmatch(MAYBE_THOUSANDS)],
                "has either a decimal mark or a thousands separator. Set DECIMAL in table.py, or save the "
                "file without thousands separators",
            )
        else:
            self.refuse(
                values[values.str.contains({".": ",", ",": "."}[mark], regex=False)],
                f"is not a number with {mark!r} as the decimal mark. Use one mark in the whole file, and no "
                "thousands separators. DECIMAL in table.py sets the mark",
            )
        numbers = values.str.replace(",", ".").str.replace("\u2212", "-").astype(float)
        self.refuse(values[numbers.abs() > 1e38], "is too large for a 32-bit number")
        return numbers.reindex(self.cells.index)

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that most numbers have, if any. One such as 1,234 does not count, as it may be 1234."""
        texts = pd.Series(pd.unique(self.cells.to_numpy().ravel()), dtype=object)
        clear = "".join(texts[texts.str.fullmatch(NUMBER) & ~texts.str.fullmatch(MAYBE_THOUSANDS)])
        if clear.count(",") > clear.count("."):
            return ","
        if "." in clear or self.separator == ",":
            return "."
        return None

    def describe(self, cells: Any, cause: str) -> str:
        """Say where the first of some cells of one column is, and what is wrong with it."""
        place = f"{self.file}, line {cells.index[0]}, column {cells.name!r}"
        if len(cells) > 1:
            place += f" (first of {len(cells)} such lines)"
        return f"{place}: {self.cells.at[cells.index[0], cells.name]!r:.60} {cause}"

    def refuse(self, cells: Any, cause: str) -> None:
        """Raise an error if there are any of these cells."""
        if len(cells):
            raise TableError(self.describe(cells, cause))


def plain(name: str) -> str:
    """Return a name in the form in which names are compared."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def category(text: str) -> str:
    """Return a text in lower case. One tool writes 1.0 where another writes 1, and 1,5 for 1.5."""
    number = re.fullmatch(r"(-?\d+)[.,](\d+)", text)
    if number is None:
        return text.casefold()
    if number[2] in ("0", "00"):
        return number[1]
    return text.replace(",", ".")


def read(file: Path, needed: list[str]) -> Table:
    """Read a file that must have the `needed` columns."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TableError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise TableError(f'{file}, line {line}: this is not UTF-8 text. Save it as "CSV UTF-8"') from None
    return parse(str(file), text, needed)


def parse(file: str, text: str, needed: list[str]) -> Table:
    """Split a file's text into cells. Empty rows, and what is above the header, are left out."""
    csv.field_size_limit(2**31 - 1)
    text = unicodedata.normalize("NFC", text)
    separator, start = find_header(text, needed)
    # `pandas.read_csv` gives no line numbers, and fills up a row that is too short without a word.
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
    if not rows:
        raise TableError(f"{file} is empty")
    start = min(rows)
    names = [plain(name) or f"column {number}" for number, name in enumerate(rows.pop(start), 1)]
    for name in needed:
        if name not in names:
            raise TableError(f"{file}, line {start}: there is no column {name!r}, only {', '.join(names)}")
    repeated = pd.Index(names).duplicated()
    if repeated.any():
        raise TableError(f"{file}, line {start}: two columns are named {names[repeated.argmax()]!r}")
    for line, cells in rows.items():
        if len(cells) != len(names):
            raise TableError(
                f"{file}, line {line}: the header has {len(names)} fields, and this line has {len(cells)}. "
                f"Complete or delete it, or put quotes around a value that contains {separator!r}"
            )
    if not rows:
        raise TableError(f"{file} has no rows below its header")
    return Table(file, separator, pd.DataFrame(list(rows.values()), list(rows), names, dtype=object))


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
