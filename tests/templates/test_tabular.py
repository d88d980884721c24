"""How the tabular template reads a file, and what it fits. `test_tabular_training.py` trains on it."""

import importlib
import math
import sys
import unicodedata

import numpy as np
import pytest

import nasq
from nasq.checks.mistakes import likely_mistakes
from nasq.templates.write import write_template

HEADER = ["Town", "Area", "Slope", "Price"]
TOWNS = ["Zürich", "Saint Gallen", "Bern"]
ROWS = [[TOWNS[n % 3], f"{50 + n * 1.5}", f"{n % 7 - 3.25}", f"{90_000.5 + n * n * 700}"] for n in range(60)]


def text_of(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def with_column(name, change):
    index = HEADER.index(name)
    return [[*row[:index], change(row[index]), *row[index + 1 :]] for row in ROWS]


def with_cell(line, name, text):
    rows = [list(row) for row in ROWS]
    rows[line - 2][HEADER.index(name)] = text
    return text_of(rows)


def with_extra(values):
    return text_of([[*row, str(value)] for row, value in zip(ROWS, values, strict=False)], [*HEADER, "extra"])


def grouped(thousands, mark):
    """The file with its prices in groups of three digits."""
    rows = with_column("Price", lambda text: f"{float(text):_}")
    return text_of(rows, separator=";").replace(".", mark).replace("_", thousands)


CLEAN = text_of()


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The template's data.py, set to predict the prices in houses.csv."""
    write_template("tabular", "keras", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("data", "table"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    module = importlib.import_module("data")
    module.FILE, module.TARGET, module.TASK = "houses.csv", "price", "regression"
    yield module
    del sys.modules["data"], sys.modules["table"]


@pytest.fixture
def load(data, tmp_path):
    """Save a file, and return all that a trial gets from it, as values that can be compared."""

    def load(content):
        if isinstance(content, str):
            content = content.encode()
        (tmp_path / "houses.csv").write_bytes(content)
        fitted, training, validation = data.load()
        return fitted, [part.tolist() for part in training], [part.tolist() for part in validation]

    return load


def parts_of(data, text=CLEAN):
    return data.split(data.parse("houses.csv", text, []))


def numbers(data, *cells, separator=";"):
    text = text_of([["x", f'"{cell}"'] for cell in cells], ["a", "b"], separator)
    return data.parse("file", text, ["a", "b"]).numbers("b").tolist()


@pytest.mark.parametrize(("framework", "tool"), [("keras", "tensorflow"), ("torch", "pytorch")])
def test_the_job_is_valid_and_has_a_baseline_and_seeds(tmp_path, framework, tool):
    write_template("tabular", framework, tmp_path)
    spec = nasq.NasJobSpec.from_file("job.yaml")
    assert (spec.baseline["widths"], spec.train.seeds) == ([], 5)
    assert {job.tool for job in spec.stages().values()} == {tool}
    assert list(likely_mistakes(spec)) == []


def test_numbers_are_filled_and_scaled_and_categories_get_a_flag_each(data, load):
    rows = [row for row, part in zip(ROWS, parts_of(data), strict=True) if part == "train"]
    fitted, (inputs, targets), _ = load(with_cell(ROWS.index(rows[0]) + 2, "Area", "N/A"))
    areas, prices = np.array([float(row[1]) for row in rows[1:]]), np.array([float(row[3]) for row in rows])
    scaled = (np.array([np.median(areas), *areas]) - areas.mean()) / areas.std()
    assert fitted["categories"] == {"town": ["bern", "saint gallen", "zürich"]}
    assert [row[0] for row in inputs] == pytest.approx(scaled, abs=1e-6)
    assert [row[1] for row in inputs] == [1] + [0] * len(areas)
    assert [row[3:] for row in inputs] == [[row[0] == town for town in sorted(TOWNS)] for row in rows]
    assert np.ravel(targets) == pytest.approx((prices - prices.mean()) / prices.std(), abs=1e-6)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_nothing_is_fitted_on_test_rows_or_validation_rows(data, load, task):
    def load_with_other(part):
        """With a new category, a gap, far numbers, another target, and values in a constant column."""
        rows = [[*row, "0", "AaBB"[n % 4]] for n, row in enumerate(ROWS)]
        for row in rows[::7]:
            row[1] = ""
        for n in np.flatnonzero(parts_of(data) == part):
            rows[n] = [["Basel", "Chur"][n % 2], f"{n}.5e6", ["", "99"][n % 2], f"-{n}.5", f"{n}.5", "b"]
            if part == "train":
                rows[n][-1] = "ab"[n % 2]
        return load(text_of(rows, [*HEADER, "floors", "grade"]))

    data.TASK, data.TARGET = task, {"regression": "price", "classification": "grade"}[task]
    fitted, training, validation = load_with_other("none")
    assert load_with_other("test") == (fitted, training, validation)
    changed = load_with_other("validation")
    assert changed[:2] == (fitted, training)
    assert changed[2] != validation
    changed = load_with_other("train")[0]
    assert [name for name in fitted if changed[name] == fitted[name]] == ["task"]


def test_a_class_that_only_test_rows_have_is_refused_and_not_learned(data, load):
    data.TASK, data.TARGET = "classification", "extra"
    with pytest.raises(data.TableError, match="'test' is a class with fewer than two training rows"):
        load(with_extra(np.where(parts_of(data) == "test", "test", ["a", "b"] * 30)))


def test_new_rows_at_the_end_move_no_row_to_another_part(data):
    assert list(parts_of(data, text_of(ROWS * 3))[: len(ROWS)]) == list(parts_of(data))


def test_a_group_stays_in_one_part_and_is_no_input(data, load):
    data.GROUP, text = "Extra", with_extra(f"street {n % 20}" for n in range(60))
    parts = parts_of(data, text).tolist()
    assert parts == parts[:20] * 3
    assert set(parts) == {"train", "validation", "test"}
    assert list(load(text)[0]["categories"]) == ["town"]
    with pytest.raises(data.TableError, match=r"line 2, column 'extra'.* Fill in the group"):
        load(text.replace("street 0", ""))


SAME = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": text_of(separator="\t"),
    "spaces after commas": text_of(separator=", "),
    "semicolons and decimal commas": text_of(separator=";").replace(".", ","),
    "quoted decimal commas": text_of([[f'"{cell}"'.replace(".", ",") for cell in row] for row in ROWS]),
    "title and empty rows": "Sales, by town\n,,,\n\n" + CLEAN.replace("\nBern", "\n\n,,,\nBern"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "other order of columns": text_of([row[::-1] for row in ROWS], HEADER[::-1]),
    "upper case": CLEAN.upper(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "final period": with_cell(4, "Town", "Bern."),
    "full-width letters": with_cell(4, "Town", "\uff22ern"),
    "zero-width space": with_cell(4, "Town", "Bern\u200b"),
    "thousands commas": grouped(",", "."),
    "thousands points": grouped(".", ","),
    "thousands spaces": grouped("\u202f", ","),
    "thousands apostrophes": grouped("\u2019", "."),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_saved_in_another_form_gives_the_same_rows(load, form):
    assert SAME[form] != CLEAN
    assert load(SAME[form]) == load(CLEAN)


@pytest.mark.parametrize("form", ["${}", "{} €", "{} CHF", "{}%"])
def test_a_unit_that_a_whole_column_has_is_left_out(load, form):
    assert load(text_of(with_column("Price", form.format)))[1:] == load(CLEAN)[1:]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["(2.5)", "2.5-", "\u22122.5", "-$2.5", "($2.5)"], [-2.5] * 5),
        (["1.5E+03", ".5", "+5.", "\uff11\uff0e\uff15"], [1500, 0.5, 5, 1.5]),
        (["1,234", "1,234.5", "12,34,567"], [1234, 1234.5, 1234567]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "0.5", "", "#N/A"], [1.234, 0.5, math.nan, math.nan]),
    ],
)
def test_numbers_are_read_as_people_write_them(data, cells, expected):
    assert numbers(data, *cells) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "separator", "with_point"),
    [(["7", "1,234"], ";", 1234), (["7", "1.234"], ";", 1.234), (["7.5", "1,234"], ",", 1234)],
)
def test_a_number_with_two_readings_needs_the_decimal_mark(data, cells, separator, with_point):
    with pytest.raises(data.TableError, match=r"line 3, column 'b': '1.234' has either .* Set DECIMAL"):
        numbers(data, *cells, separator=separator)
    sys.modules["table"].DECIMAL = "."
    assert numbers(data, *cells, separator=separator)[1] == with_point


TOTAL = f"Total,,,{sum(float(row[3]) for row in ROWS)}\n"
REFUSED = {
    "houses.csv is empty": "\n",
    "has no rows below its header": text_of([]),
    "has too few rows": text_of(ROWS[:2]),
    'line 2: this is not UTF-8 text. Save it as "CSV UTF-8"': CLEAN.encode("cp1252"),
    "line 1: there is no column 'price', only town, area, slope, cost": CLEAN.replace("Price", "Cost"),
    "line 1: 2 columns are named 'area'": CLEAN.replace("Slope", "AREA"),
    "line 9: the header has 4 fields, and this line has 5": with_cell(9, "Area", "1,5"),
    "line 9: a quote is misplaced or never closed": with_cell(9, "Town", '"Bern'),
    "line 9, column 'area': '#DIV/0!' is not a number": with_cell(9, "Area", "#DIV/0!"),
    "line 9, column 'area': '5€50' is not a number": with_cell(9, "Area", "5€50"),
    "line 12, column 'area': 'inf' is not a number": 'Title\n"of two\nlines"\n' + with_cell(9, "Area", "inf"),
    "line 9, column 'area': '1,5' is not a number with '.' as": with_cell(9, "Area", '"1,5"'),
    "line 9, column 'area': '1e99' is too large": with_cell(9, "Area", "1e99"),
    "line 9, column 'area': '5 ha' differs from most training rows": with_cell(9, "Area", "5 ha"),
    "line 9, column 'price': '' counts as missing": with_cell(9, "Price", ""),
    "line 62, column 'price': '54547030.0' is the sum of the rows above": CLEAN + TOTAL,
    "may be an identifier": with_extra(range(60)),
    "has a leading zero, like a code": with_extra(["01234", "20095"] * 30),
    "texts, like names": with_extra(f"owner {n}" for n in range(60)),
    "'01/02/2024' is a date": with_extra(["01/02/2024", "02/02/2024"] * 30),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_could_be_misread_is_refused_with_its_place_and_cause(data, load, message):
    with pytest.raises(data.TableError) as refusal:
        load(REFUSED[message])
    assert str(refusal.value).startswith("houses.csv")
    assert message in str(refusal.value)


def test_kinds_settle_what_a_column_is(data, load):
    data.KINDS = {"Extra": "category", "slope": "ignore"}
    fitted = load(with_extra(["01234", "20095"] * 30))[0]
    assert (fitted["categories"]["extra"], list(fitted["numbers"])) == (["01234", "20095"], ["area"])


def test_numbers_as_classes_lead_to_the_setting_for_regression(data, load):
    data.TASK = "classification"
    with pytest.raises(data.TableError, match='set TASK = "regression"'):
        load(CLEAN)


def test_the_summary_warns_of_a_category_that_is_in_one_row(data, load):
    load(CLEAN)
    assert "Warning" not in data.summary()
    load(with_cell(4, "Town", "Bren"))
    assert "line 4, column 'town': 'Bren' is in no other row" in data.summary()


def test_as_a_script_it_prints_a_summary_or_one_line_for_an_error(machine):
    write_template("tabular", "keras", machine.folder)
    assert "late: the target, with 2 classes" in machine.nasq("data.py", program=[sys.executable]).out()
    file = machine.folder / "data.py"
    file.write_text(file.read_text().replace("FILE = None", 'FILE = "absent.csv"'))
    [line] = machine.nasq("data.py", program=[sys.executable], status=1).err().splitlines()
    assert line.startswith(f"there is no {machine.folder / 'absent.csv'}")
