"""Tabular NAS benchmarks, read from the folder `tables` in NASQ_TEST_DATA."""

import csv
import gzip
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np

from nasq.spec.values import Params

NB201 = ("nb201_cifar10", "nb201_cifar100", "nb201_imagenet16")
TABLES = (*NB201, "nb_macro_cifar10", "tnb101_micro_class_object", "nb_graph_arxiv")
LCBENCH = tuple(f"curves_lcbench_{task}" for task in (7593, 168329, 168331, 189873, 189908))


@dataclass(frozen=True)
class Table:
    space: dict[str, list[Any]]
    """Values are in alphabetical or numerical order, which says nothing about their merit."""
    rows: dict[tuple[Any, ...], dict[str, float]]

    def row(self, params: Params) -> dict[str, float] | None:
        return self.rows.get(tuple(params[name] for name in self.space))

    def column(self, name: str) -> np.ndarray:
        """Best first."""
        return np.sort([row[name] for row in self.rows.values()])[::-1]

    def random_regret(self, trials: int) -> float:
        """The exact expected regret in `val` of drawing so many different rows."""
        values = self.column("val")
        better = np.arange(len(values))
        all_missed = np.cumprod(np.maximum(1 - trials / (len(values) - better), 0))
        return float(all_missed[:-1] @ -np.diff(values))


def table_path(name: str) -> Path:
    path = Path(os.environ.get("NASQ_TEST_DATA", ""), "tables", f"{name}.csv.gz")
    if not path.is_file():
        raise click.ClickException(f"{path} is missing; set NASQ_TEST_DATA to the folder that holds `tables`")
    return path


@cache
def table(name: str) -> Table:
    with gzip.open(table_path(name), "rt", newline="") as file:
        records = list(csv.DictReader(file))
    decisions = [column for column in records[0] if column.startswith("x_")]
    if name in LCBENCH:  # its decisions are numbers, and its result is the end of a curve
        records = [
            {column: float(record[column]) for column in decisions} | {"val": record["val_52"]}
            for record in records
        ]
    rows = {
        tuple(record[column] for column in decisions): {
            "val" if column == "acc" else column: float(text)
            for column, text in record.items()
            if column not in decisions
        }
        for record in records
    }
    return Table({column: sorted({record[column] for record in records}) for column in decisions}, rows)
