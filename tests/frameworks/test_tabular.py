"""The tabular template's search on a real fleet, from `nasq init` to predictions."""

import csv
import json
import re
import sys

import numpy as np
import pytest

from tests.harness import ROOT, tool_python

pytestmark = pytest.mark.timeout(3600)

each_framework = pytest.mark.parametrize("framework", ["torch", "keras"])
OWN_FILE = {
    "FILE = None": 'FILE = "houses.csv"',
    'TARGET = "late"': 'TARGET = "Price"',
    'TASK = "classification"': 'TASK = "regression"',
    "str] = {}": 'str] = {"No.": "ignore"}',
}
PRICE_BY_AREA = {"Köln": 4000, "Bad Ems": 1500, "München": 9000}


def start(fleet, framework):
    """Start the fleet, write the template to `mine`, and return the options that run its scripts."""
    fleet.coordinator()
    fleet.worker("only", f"--python=pytorch={tool_python('pytorch')}", slots=2, tools="pytorch,tensorflow")
    fleet.nasq("init", "tabular", "mine", "--framework", framework)
    python = {"keras": sys.executable, "torch": tool_python("pytorch")}[framework]
    return {"program": [python], "env": {"PYTHONPATH": str(ROOT)}}  # train.py imports nasq


def edit(file, changes):
    text = file.read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)


def search(fleet, status=0):
    fleet.nasq("submit", "mine/job.yaml")
    waiting = fleet.start("wait", "tabular")
    assert waiting.wait(3000) == status, waiting.err()
    return json.loads(fleet.nasq("show", "tabular", "--json").out())


def save_houses(file, count=600):
    """Save made-up prices as a German spreadsheet would."""
    rng, lines = np.random.default_rng(0), ["Verkäufe;;;", "", "No.;Town;Area;Price"]
    for number in range(count):
        town, area = rng.choice(list(PRICE_BY_AREA)), rng.uniform(30, 200)
        price = area * PRICE_BY_AREA[town] + rng.normal(0, 5000)
        lines.append(f"{number};{town};{area:.1f};{price:_.2f} €".replace(".", ",").replace("_", "."))
    file.write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")


@each_framework
def test_the_folder_runs_as_written_and_its_winner_beats_the_baseline(fleet, framework):
    script = start(fleet, framework)
    job = search(fleet)
    assert {trial["state"] for trial in job["search_trials"] + job["train_trials"]} == {"succeeded"}
    finalists = {finalist["search_trial"]: finalist for finalist in job["finalists"]}
    verdict = job["verdict"]
    assert verdict["clear"]
    assert finalists[verdict["against"]]["baseline"]
    assert len(finalists[verdict["winner"]]["trials"]) == 5

    fleet.nasq("download", "tabular", "winner")
    assert json.loads((fleet.folder / "winner/nasq.json").read_text())["verdict"] == verdict
    said = fleet.nasq("mine/predict.py", "winner", **script).out()
    print(verdict, said)
    assert float(re.search(r"Test accuracy: (\S+)", said)[1]) > 0.86


@each_framework
def test_a_spreadsheets_file_gives_a_model_that_predicts_for_new_rows(fleet, framework):
    script = start(fleet, framework)
    save_houses(fleet.folder / "mine/houses.csv")
    edit(fleet.folder / "mine/data.py", OWN_FILE)
    shorter = {"max_trial_count: 12": "max_trial_count: 6", "frequency: 12": "frequency: 6"}
    edit(fleet.folder / "mine/job.yaml", shorter | {"seeds: 5": "seeds: 2"})
    job = search(fleet)
    fleet.nasq("download", "tabular", "winner")
    said = fleet.nasq("mine/predict.py", "winner", **script).out()
    print(job["verdict"], said)
    error, constant = map(float, re.search(r"error: (\S+) .* the mean gets (\S+)", said).groups())
    assert error < constant / 3

    (fleet.folder / "mine/houses.csv").unlink()
    (fleet.folder / "new.csv").write_text("area,town\n110.5,MÜNCHEN\n110.5,bad ems\n", encoding="utf-8")
    rows = csv.DictReader(fleet.nasq("mine/predict.py", "winner", "new.csv", **script).out().splitlines())
    assert [float(row["prediction"]) for row in rows] == pytest.approx([994_500, 165_750], abs=100_000)


def test_a_mistake_in_the_file_fails_the_job_with_its_place(fleet):
    start(fleet, "torch")
    save_houses(fleet.folder / "mine/houses.csv")
    edit(fleet.folder / "mine/data.py", OWN_FILE)
    with (fleet.folder / "mine/houses.csv").open("a") as file:
        file.write("\n600;Bad Ems;large;100")
    assert "houses.csv, line 604, column 'area': 'large' is not a number" in search(fleet, status=1)["reason"]
