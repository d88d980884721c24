"""Use a downloaded model. Given a CSV file it predicts for each row, and otherwise scores the test rows."""

from __future__ import annotations

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

import data
import numpy as np
from table import Table, TableError, read  # type: ignore[import-not-found]


def predict(folder: Path, file: Path) -> list[Any]:
    """Return a header, and each row's line, its cells that are no inputs, and its prediction."""
    fitted = load_preprocessing(folder)
    table, target = read(file, input_columns(fitted)), fitted["target"]
    warn_of_new_values(table, fitted)
    found = outputs(folder, data.encode(table, fitted)).astype(float)
    columns: dict[str, Any]
    if fitted["task"] == "regression":
        columns = {"prediction": [f"{each:.7g}" for each in found[:, 0] * target["scale"] + target["mean"]]}
    else:
        odds = np.exp(found - found.max(axis=1, keepdims=True))
        columns = {"prediction": np.array(target["spellings"])[found.argmax(axis=1)]}
        for index, name in enumerate(target["spellings"]):
            columns[f"probability of {name}"] = (odds[:, index] / odds.sum(axis=1)).round(4)
    others = [name for name in table.columns if name not in input_columns(fitted) and any(table.cells(name))]
    rows = zip(table.lines, *(table.cells(name) for name in others), *columns.values())
    return [["line", *others, *columns], *rows]


def score(folder: Path) -> str:
    """Score a model on the test rows, beside a constant guess from the training rows."""
    fitted = load_preprocessing(folder)
    table = data.read_table([fitted["target"]["name"], *input_columns(fitted)])
    parts, inputs, targets = data.split(table), data.encode(table, fitted), data.encode_target(table, fitted)
    trained = np.flatnonzero(parts == "train")[: fitted["training"]["rows"]]
    if data.digest(inputs[trained], targets[trained]) != fitted["training"]["digest"]:
        raise TableError(
            f"the training rows of {table.file} are not those that this model had, so it may have been "
            "trained on the test rows. Restore the file and the settings in data.py, or search again"
        )
    found, truth = outputs(folder, inputs[parts == "test"]), targets[parts == "test"]
    if fitted["task"] == "regression":
        scale = fitted["target"]["scale"]
        error, constant = np.abs(found - truth).mean() * scale, np.abs(truth).mean() * scale
        return f"Test mean absolute error: {error:.5g} on {len(truth)} rows; the mean gets {constant:.5g}"
    accuracy = (found.argmax(axis=1) == truth).mean()
    constant = (truth == np.bincount(targets[trained]).argmax()).mean()
    return f"Test accuracy: {accuracy:.4f} on {len(truth)} rows; the most common class gets {constant:.4f}"


def outputs(folder: Path, inputs: Any) -> Any:
    import train  # type: ignore[import-not-found]  # so late, since a framework takes seconds to load

    return train.outputs(folder, inputs)


def load_preprocessing(folder: Path) -> Any:
    file = folder / "preprocessing.json"
    if not file.is_file():
        raise TableError(f"there is no {file}. Give the folder that `nasq download` wrote")
    return json.loads(file.read_bytes())


def input_columns(fitted: dict[str, Any]) -> list[str]:
    return [*fitted["numbers"], *fitted["categories"]]


def warn_of_new_values(table: Table, fitted: dict[str, Any]) -> None:
    for name, categories in fitted["categories"].items():
        is_new = data.indexes(table.categories(name), categories) < 0
        if is_new.any():
            cause = "is none of the model's categories, so the prediction does without it"
            print("Warning:", table.describe(name, is_new, cause), file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what `nasq download` wrote")
    parser.add_argument("file", type=Path, nargs="?", help="new rows; the predictions are printed as CSV")
    arguments = parser.parse_args()
    try:
        if arguments.file:
            sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
            csv.writer(sys.stdout, lineterminator="\n").writerows(predict(arguments.folder, arguments.file))
        else:
            print(score(arguments.folder))
    except TableError as error:
        sys.exit(str(error))
