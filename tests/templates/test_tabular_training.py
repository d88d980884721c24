"""The tabular template's training and predictions. `tests/frameworks/test_tabular.py` runs its search."""

import csv
import json
import re
import sys

import pytest

from nasq.templates.write import write_template
from tests.harness import ROOT, tool_python

pytestmark = pytest.mark.system

# One process does it all, since a framework takes seconds to load.
TRAIN_ON_CHANGED_ROWS = """
import contextlib, io, json, pathlib
import data, nasq, predict, train

file = pathlib.Path(data.FILE)
clean, parts = file.read_text(), data.split(data.read_table([]))
params = {"widths": [8], "activation": "relu", "dropout": 0.1, "lr": 0.03, "weight_decay": 0}
results = {}
for changed in ("test", "validation", "none"):
    header, *rows = clean.splitlines()
    for index, part in enumerate(parts):
        if part == changed:
            rows[index] = "999.5,Purple,1"
    file.write_text("\\n".join([header, *rows]))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        train.train(nasq.Trial(params, {"epochs": 8, "batch": 32}, output_dir=changed))
    reports = [json.loads(line) for line in printed.getvalue().splitlines() if line.startswith("{")]
    rows = predict.predict(pathlib.Path(changed), pathlib.Path("new.csv"))
    results[changed] = {"reports": reports, "rows": [list(map(str, row)) for row in rows]}
print(json.dumps({**results, "score": predict.score(pathlib.Path("none"))}))
"""
NEW = "Name;COLOUR;Size\nlow;Red;0,5\n\nhigh;Red;9,5\nother;Grün;\n"


def prepare(machine, framework, task):
    """Write the template for a file whose target grows with the size, and return its interpreter."""
    write_template("tabular", framework, machine.folder)
    file = machine.folder / "data.py"
    settings = file.read_text().replace("FILE = None", 'FILE = "rows.csv"').replace('= "late"', '= "level"')
    file.write_text(settings.replace('TASK = "classification"', f"TASK = {task!r}"))
    rows = [f"{n % 100 / 10},{('Red', 'Blue')[n % 3 % 2]},{1 + 100 * (n % 100 >= 50)}\n" for n in range(500)]
    (machine.folder / "rows.csv").write_text("size,colour,level\n" + "".join(rows))
    (machine.folder / "new.csv").write_text(NEW)
    if framework == "keras":
        return [sys.executable]
    machine.env["PYTHONPATH"] = str(ROOT)  # train.py imports nasq
    return [tool_python("pytorch")]


@pytest.mark.parametrize(("framework", "task"), [("keras", "classification"), ("torch", "regression")])
def test_other_test_rows_change_no_report_and_no_prediction(machine, framework, task):
    python = prepare(machine, framework, task)
    done = machine.nasq("-c", TRAIN_ON_CHANGED_ROWS, program=python)
    results = json.loads(done.out())
    assert len([report for report in results["none"]["reports"] if "val_loss" in report]) >= 8
    assert results["test"] == results["none"]
    assert results["validation"]["reports"] != results["none"]["reports"]

    header, low, high, _ = results["none"]["rows"]
    assert (header[:3], low[:2], high[:2]) == (["line", "name", "prediction"], ["2", "low"], ["4", "high"])
    assert [float(low[2]), float(high[2])] == pytest.approx([1, 101], abs=25)
    assert "new.csv, line 5, column 'colour': 'Grün' is none of the model's categories" in done.err()
    model, constant = map(float, re.fullmatch(r".*: (\S+) on \d+ rows.* (\S+)", results["score"]).groups())
    if task == "classification":
        assert model > 0.9 > 0.6 > constant
    else:
        assert model < constant / 2

    printed = machine.nasq("predict.py", "none", "new.csv", program=python).out()
    assert list(csv.reader(printed.splitlines())) == results["none"]["rows"]

    header, *rows = (machine.folder / "rows.csv").read_text().splitlines()
    (machine.folder / "rows.csv").write_text("\n".join([header, *sorted(rows)]))
    refusal = machine.nasq("predict.py", "none", program=python, status=1).err()
    assert "may have been trained on the test rows" in refusal
