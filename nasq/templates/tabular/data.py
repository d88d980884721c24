"""The rows, and how they become a network's inputs. `python data.py` shows how your file is read."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from table import NUMBER, Table, TableError, parse, plain, read  # type: ignore[import-not-found]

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
    inputs, targets = encode(table, fitted), encode_target(table, fitted)
    training = inputs[parts == "train"], targets[parts == "train"]
    fitted["training"] = {"rows": len(training[0]), "digest": digest(*training)}
    return fitted, training, (inputs[parts == "validation"], targets[parts == "validation"])


def read_table(columns: list[str]) -> Table:
    needed = [plain(name) for name in (*columns, GROUP) if name]
    if FILE is None:
        return parse("the made-up file", make_up_deliveries(), needed)
    file = Path(__file__).parent / Path(FILE).expanduser()
    if not file.exists():
        raise TableError(
            f"there is no {file}. A worker gets the files of the job's folder, but not those that git "
            "ignores, unless the job's `include` lists them. Any other file must be on the worker"
        )
    return read(file, needed)


def split(table: Table) -> Any:
    """Return each row's part: "train", "validation" or "test". Its position or group decides, and no seed."""
    keys: Any = range(len(table.cells))
    if GROUP:
        keys = table.categories(plain(GROUP))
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
    target, lines = plain(TARGET), table.cells.index[is_training]
    fitted: dict[str, Any] = {"task": TASK, "numbers": {}, "categories": {}}
    for name, kind in column_kinds(Table(table.file, table.separator, table.cells.loc[lines])).items():
        if kind == "number":
            fitted["numbers"][name] = fit_number(table.numbers(name).loc[lines])
        else:
            counts = table.categories(name).loc[lines].value_counts().sort_index()
            fitted["categories"][name] = sorted(counts.nlargest(MAX_CATEGORIES).index)
    if TASK == "regression":
        fitted["target"] = {"name": target, "outputs": 1, **fit_number(table.numbers(target).loc[lines])}
    else:
        fitted["target"] = {"name": target, **fit_classes(table, target, lines)}
    return fitted


def column_kinds(training: Table) -> dict[str, str]:
    """Return "number" or "category" for each column that is an input."""
    given = {plain(name): kind for name, kind in KINDS.items()}
    for kind in given.values():
        if kind not in ("number", "category", "ignore"):
            raise TableError(f'KINDS in data.py takes "number", "category" or "ignore", not {kind!r}')
    if training.categories(plain(TARGET)).nunique() < 2:
        raise TableError(f"{training.file}, column {plain(TARGET)!r}: all training rows have the same value")
    kinds = {}
    for name in sorted(training.cells):
        is_input = name not in (plain(TARGET), plain(GROUP or "")) and given.get(name) != "ignore"
        if is_input and training.categories(name).nunique() > 1:
            kinds[name] = given.get(name) or guess_kind(training, name)
    if not kinds:
        raise TableError(f"{training.file} has no column that varies, from which to predict {TARGET!r}")
    return kinds


def guess_kind(training: Table, name: str) -> str:
    """Tell numbers from categories. One number is enough, so that a typing mistake makes no categories."""
    values = training.values(name)
    advice = f'In data.py, add {name!r}: "ignore" to KINDS, or else "number" or "category"'
    if not values.str.fullmatch(NUMBER).any() and values.str.match(r"\W*\d").mean() <= 0.5:
        if values.nunique() > len(values) / 2:
            training.refuse(values[:1], f"is one of {values.nunique()} different texts, like names. {advice}")
        return "category"
    if values.nunique() == len(training.cells) and values.str.fullmatch(r"\d+(?:[.,]0)?").all():
        training.refuse(values[:1], f"may be an identifier, as each row has another whole number. {advice}")
    training.refuse(values[values.str.fullmatch(r"0\d+")], f"has a leading zero, like a code. {advice}")
    return "number"


def fit_number(values: Any) -> dict[str, Any]:
    scale, has_gaps = 1.0, bool(values.isna().any())
    if values.nunique() > 1:
        scale = values.std(ddof=0)
    return {"median": values.median(), "mean": values.mean(), "scale": scale, "has_gaps": has_gaps}


def fit_classes(table: Table, target: str, lines: Any) -> dict[str, Any]:
    """Return the classes, and the most common spelling of each, for the predictions."""
    labels = table.categories(target).loc[lines]
    counts = labels[labels != ""].value_counts()
    classes = sorted(counts.index[counts > 1])
    spellings = [table.cells.loc[lines, target][labels == label].mode()[0] for label in classes]
    return {"outputs": len(classes), "classes": classes, "spellings": spellings}


def encode(table: Table, fitted: dict[str, Any]) -> Any:
    """Return a network's inputs: scaled numbers, a flag for a missing one, and a flag for each category."""
    inputs = []
    for name, column in fitted["numbers"].items():
        numbers = table.numbers(name)
        inputs.append((numbers.fillna(column["median"]) - column["mean"]) / column["scale"])
        if column["has_gaps"]:
            inputs.append(numbers.isna())
    for name, categories in fitted["categories"].items():
        codes = pd.Index(categories).get_indexer(table.categories(name))
        inputs += [codes == code for code in range(len(categories))]
    return np.stack(inputs, axis=1, dtype="float32")


def encode_target(table: Table, fitted: dict[str, Any]) -> Any:
    """Return the index of each row's class, or its scaled number in an array with one column."""
    target = fitted["target"]
    labels = table.categories(target["name"])
    table.refuse(labels[labels == ""], "counts as missing. Fill in the target, or delete the row")
    if fitted["task"] == "classification":
        codes = pd.Index(target["classes"]).get_indexer(labels)
        table.refuse(
            labels[codes < 0],
            "is a class with fewer than two training rows. Correct or delete the row, or to predict a "
            'number, set TASK = "regression" in data.py',
        )
        return codes
    values = table.numbers(target["name"])
    last, others = values.iloc[-1], values.iloc[:-1]
    if abs(last) > others.abs().max() and np.isclose(last, others.sum(), rtol=0.001):
        table.refuse(values.iloc[-1:], "is the sum of the rows above it. Delete the row of totals")
    return ((values - target["mean"]) / target["scale"]).to_numpy("float32", copy=True)[:, None]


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
    rows = pd.DataFrame({"distance": distance, "weight": weight, "hour": hour, "vehicle": vehicle})
    rows = rows.assign(weather=weather, late=np.where(minutes > 20, "yes", "no"))
    for name in ("weight", "weather"):
        rows[name] = rows[name].mask(rng.random_sample(count) < 0.05)
    return str(rows.round(2).to_csv(index=False))


def summary() -> str:
    fitted, training, validation = load()
    target, cells = fitted["target"], read_table([TARGET]).cells
    counts = len(training[0]), len(validation[0]), len(cells) - len(training[0]) - len(validation[0])
    lines = ["{} training rows, {} validation rows and {} test rows".format(*counts)]
    for name in cells:
        if name == target["name"]:
            use = f"the target of a {fitted['task']}"
        elif name in fitted["numbers"]:
            use = "numbers, with median {median:g} and deviation {scale:g}".format(**fitted["numbers"][name])
        elif name in fitted["categories"]:
            use = f"{len(fitted['categories'][name])} categories, such as {fitted['categories'][name][:5]}"
        else:
            use = "not used, by a setting or because it does not vary"
        lines.append(f"{name}: {use}")
    return "\n".join(lines)


if __name__ == "__main__":
    try:
        print(summary())
    except TableError as error:
        sys.exit(str(error))
