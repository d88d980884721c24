"""The rows, and how they become a network's inputs. `python data.py` shows how your file is read."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from table import Table, TableError, parse, plain, read, read_number  # type: ignore[import-not-found]

FILE = None  # such as "houses.csv", in this folder; without one, the rows are made up
TARGET = "late"  # the column to predict
TASK = "classification"  # or "regression", to predict a number
KINDS: dict[str, str] = {}  # such as {"id": "ignore", "postcode": "category", "year": "number"}
GROUP = None  # a column such as "patient": rows with the same value stay in one part, and it is no input

VALIDATION_SHARE = 0.15
TEST_SHARE = 0.15
MAX_CATEGORIES = 100  # a column's most common ones each get an input


def load() -> tuple[dict[str, Any], tuple[Any, Any], tuple[Any, Any]]:
    """Return the preprocessing, and the inputs and targets of the training rows and the validation rows."""
    table = read_table([TARGET, *KINDS])
    parts = split(table)
    fitted = fit(table, parts == "train")
    # All rows are encoded, so that a mistake in a test row is found before the search and not after it.
    targets, inputs = encode_target(table, fitted), encode(table, fitted)
    training = inputs[parts == "train"], targets[parts == "train"]
    fitted["training"] = {"rows": len(training[0]), "digest": digest(*training)}
    return fitted, training, (inputs[parts == "validation"], targets[parts == "validation"])


def read_table(columns: list[str]) -> Table:
    needed = [plain(name) for name in (*columns, GROUP) if name]
    sent = json.loads(os.environ.get("NASQ_DATA", "{}")).get("table")  # in a trial, its machine's copy
    if FILE is None and sent:
        raise TableError("the job has `data`; set FILE in data.py too, which the test on your machine reads")
    if FILE is None:
        return parse("the made-up file (FILE in data.py is None)", make_up_deliveries(), needed)
    file = Path(__file__).parent / Path(sent or FILE).expanduser()
    if not file.exists():
        raise TableError(f"there is no {file}. To send it to the workers, name it in the `data` of job.yaml")
    return read(file, needed)


def split(table: Table) -> Any:
    """Return each row's part: "train", "validation" or "test". Its position or group decides, and no seed."""
    keys: Any = range(len(table.lines))
    if GROUP:
        keys = table.categories(plain(GROUP))
        table.refuse(plain(GROUP), keys == "", "counts as missing. Fill in the group, or delete the row")
    draws = np.array([int(hashlib.sha256(str(key).encode()).hexdigest()[:8], 16) / 16**8 for key in keys])
    limits = [draws < TEST_SHARE, draws < TEST_SHARE + VALIDATION_SHARE]
    parts = np.select(limits, ["test", "validation"], "train")
    for part in ("train", "validation", "test"):
        if part not in parts:
            raise TableError(f"{table.file} has too few rows or groups: none is left for the {part} part")
    return parts


def fit(table: Table, is_training: Any) -> dict[str, Any]:
    """Return the preprocessing, as plain values for JSON. All of them come from the training rows."""
    if TASK not in ("classification", "regression"):
        raise TableError(f'TASK in data.py must be "classification" or "regression", not {TASK!r}')
    target, training = plain(TARGET), table.rows(is_training)
    if len(set(training.categories(target)) - {""}) < 2:
        raise TableError(f"{table.file}, column {target!r}: the training rows need two different values")
    fitted: dict[str, Any] = {"task": TASK, "numbers": {}, "categories": {}}
    for name, kind in column_kinds(training).items():
        if kind == "number":
            fitted["numbers"][name] = fit_number(table.numbers(name)[is_training], training.units(name))
        else:
            counts = Counter(sorted(training.categories(name)))
            fitted["categories"][name] = sorted(dict(counts.most_common(MAX_CATEGORIES)))
    if TASK == "regression":
        scaling = fit_number(table.numbers(target)[is_training], training.units(target))
        fitted["target"] = {"name": target, "outputs": 1, **scaling}
    else:
        fitted["target"] = {"name": target, **fit_classes(training, target)}
    return fitted


def column_kinds(training: Table) -> dict[str, str]:
    """Return "number" or "category" for each column that is an input."""
    given = {plain(name): kind for name, kind in KINDS.items()}
    for kind in given.values():
        if kind not in ("number", "category", "ignore"):
            raise TableError(f'KINDS in data.py takes "number", "category" or "ignore", not {kind!r}')
    kinds = {}
    for name in sorted(training.columns):
        is_input = name not in (plain(TARGET), plain(GROUP or "")) and given.get(name) != "ignore"
        if is_input and len(set(training.categories(name))) > 1:
            kinds[name] = given.get(name) or guess_kind(training, name)
    if not kinds:
        raise TableError(f"{training.file} has no column that varies, from which to predict {TARGET!r}")
    return kinds


def guess_kind(training: Table, name: str) -> str:
    """Tell numbers from categories. One number is enough, so that a typing mistake makes no categories."""
    values = training.categories(name)
    is_filled, different = values != "", set(values) - {""}
    advice = f'In data.py, add {name!r}: "ignore" to KINDS, or else "number" or "category"'
    starts_with_digit = training.matches(name, r"\W*\d")
    if starts_with_digit[is_filled].mean() <= 0.5 and not any(map(is_bare_number, different)):
        if len(different) > max(is_filled.sum() / 2, 10):
            training.refuse(name, is_filled, f"is one of {len(different)} texts, like names. {advice}")
        return "category"
    if len(different) == len(values) and all(text.isdigit() for text in different):
        training.refuse(name, is_filled, f"may be an identifier: each row has another whole number. {advice}")
    is_code = training.matches(name, r"0\d+$")
    training.refuse(name, is_code, f"has a leading zero, like a code. {advice}")
    return "number"


def is_bare_number(text: str) -> bool:
    unit, *values = read_number(text)
    return not unit and not np.isnan(values).all()


def fit_number(values: Any, units: Any) -> dict[str, Any]:
    is_missing = np.isnan(values)
    known, scale = values[~is_missing], 1.0
    if known.min() < known.max():
        scale = float(known.std())
    return {
        "median": float(np.median(known)),
        "mean": float(known.mean()),
        "scale": scale,
        "has_gaps": bool(is_missing.any()),
        "unit": most_common(units[~is_missing]),
    }


def fit_classes(training: Table, target: str) -> dict[str, Any]:
    """Return the classes, and the most common spelling of each, for the predictions."""
    labels = training.categories(target)
    classes = sorted(label for label, count in Counter(labels).items() if label and count > 1)
    spellings = [most_common(training.cells(target)[labels == label]) for label in classes]
    return {"outputs": len(classes), "classes": classes, "spellings": spellings}


def most_common(texts: Any) -> str:
    return str(Counter(texts).most_common(1)[0][0])


def encode(table: Table, fitted: dict[str, Any]) -> Any:
    """Return a network's inputs: scaled numbers, a flag for a missing one, and a flag for each category."""
    inputs = []
    for name, column in fitted["numbers"].items():
        numbers = numbers_in(column["unit"], table, name)
        inputs.append((np.nan_to_num(numbers, nan=column["median"]) - column["mean"]) / column["scale"])
        if column["has_gaps"]:
            inputs.append(np.isnan(numbers))
    for name, categories in fitted["categories"].items():
        codes = indexes(table.categories(name), categories)
        inputs += [codes == code for code in range(len(categories))]
    return np.stack(inputs, axis=1, dtype="float32")


def encode_target(table: Table, fitted: dict[str, Any]) -> Any:
    """Return the index of each row's class, or its scaled number in an array with one column."""
    target, name = fitted["target"], fitted["target"]["name"]
    labels = table.categories(name)
    table.refuse(name, labels == "", "counts as missing. Fill in the target, or delete the row")
    if fitted["task"] == "classification":
        codes = indexes(labels, target["classes"])
        table.refuse(
            name,
            codes < 0,
            "is a class with fewer than two training rows. Correct or delete the row, or to predict a "
            'number, set TASK = "regression" in data.py',
        )
        return codes
    values = numbers_in(target["unit"], table, name)
    last, others = values[-1], values[:-1]
    if abs(last) > np.abs(others).max() and np.isclose(last, others.sum(), rtol=0.001):
        is_last = table.lines == table.lines[-1]
        table.refuse(name, is_last, "is the sum of the rows above it. Delete the row of totals")
    return ((values - target["mean"]) / target["scale"]).astype("float32")[:, None]


def numbers_in(unit: str, table: Table, name: str) -> Any:
    """Return a column's numbers, which must all have this unit."""
    numbers, expected = table.numbers(name), "no unit"
    if unit:
        expected = f"the unit {unit!r}"
    table.refuse(
        name,
        (table.units(name) != unit) & ~np.isnan(numbers),
        f"differs from most training rows, which have {expected}. Write all in one unit. If the column is "
        f'not of numbers, add {name!r}: "category" or "ignore" to KINDS in data.py',
    )
    return numbers


def indexes(values: Any, known: list[str]) -> Any:
    """Return each value's index among the known ones, or -1."""
    places = {value: index for index, value in enumerate(known)}
    return np.array([places.get(value, -1) for value in values], "int64")


def digest(inputs: Any, targets: Any) -> str:
    return hashlib.sha256(inputs.tobytes() + targets.astype("float32").tobytes()).hexdigest()


def make_up_deliveries(count: int = 3000) -> str:
    """Return a made-up CSV file of deliveries, so that the search runs without a download."""
    rng = np.random.RandomState(0)
    distance, weight, hour = rng.gamma(3, 2, count), rng.lognormal(1, 0.7, count), rng.randint(6, 22, count)
    vehicle, weather = rng.choice(["bike", "car", "van"], count), rng.choice(["dry", "rain", "snow"], count)
    is_rush_hour = np.isin(hour, [7, 8, 9, 16, 17, 18])
    by_bike = 2 + 0.2 * weight + 1.5 * (weather != "dry")
    minutes = distance * np.where(vehicle == "bike", by_bike, 2 + 3 * is_rush_hour) + rng.normal(0, 2, count)
    columns = {
        "distance": distance.round(2),
        "weight": np.where(rng.random_sample(count) < 0.05, "", weight.round(2).astype(str)),
        "hour": hour,
        "vehicle": vehicle,
        "weather": np.where(rng.random_sample(count) < 0.05, "", weather),
        "late": np.where(minutes > 20, "yes", "no"),
    }
    return "".join(",".join(map(str, row)) + "\n" for row in [list(columns), *zip(*columns.values())])


def summary() -> str:
    """Say how each column is used, and where a category may be a typing mistake."""
    fitted, training, validation = load()
    target, table = fitted["target"], read_table([TARGET, *KINDS])
    counts = len(training[0]), len(validation[0]), len(table.lines) - len(training[0]) - len(validation[0])
    lines = ["{} training rows, {} validation rows and {} test rows".format(*counts)]
    for name in table.columns:
        if name == target["name"] and fitted["task"] == "regression":
            use = "the target, with median {median:g} and deviation {scale:g}".format(**target)
        elif name == target["name"]:
            use = f"the target, with {target['outputs']} classes, such as {target['classes'][:5]}"
        elif name in fitted["numbers"]:
            use = "numbers, with median {median:g} and deviation {scale:g}".format(**fitted["numbers"][name])
        elif name in fitted["categories"]:
            use = f"{len(fitted['categories'][name])} categories, such as {fitted['categories'][name][:5]}"
        else:
            use = "not used, by a setting or because it does not vary"
        lines.append(f"{name}: {use}")
    for name in fitted["categories"]:
        values = table.categories(name)
        single = [value for value, count in Counter(values).items() if value and count == 1]
        if single:
            cause = "is in no other row. If it is a typing mistake, correct it"
            lines.append(f"Warning: {table.describe(name, indexes(values, single) >= 0, cause)}")
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        print(summary())
    except TableError as error:
        sys.exit(str(error))
