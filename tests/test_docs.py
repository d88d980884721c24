"""The manual's code runs, its job files are valid, its commands exist, and its links resolve."""

import json
import re
import shlex
import sys
import tomllib

import pytest
from ruamel.yaml import YAML

from nasq import NasJobSpec
from nasq.cli.main import nasq as cli
from nasq.settings import Settings
from tests.harness import ROOT, job_spec

pytestmark = pytest.mark.system

PAGES = [str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def everywhere(language):
    return [block for page in sorted(PAGES) for block in blocks(page, language)]


def test_no_python_is_left_unchecked():
    counts = {page: len(found) for page in PAGES if (found := blocks(page, "python"))}
    assert counts == {"README.md": 2, "docs/trials.md": 1, "docs/tools.md": 1}


def test_the_readmes_search_runs(machine):
    for block in blocks("README.md", "python"):
        (machine.folder / re.match(r"# (\S+)", block)[1]).write_text(block)
    assert "'layers': [" in machine.nasq("search.py", program=[sys.executable]).out()
    assert (machine.folder / "winner" / "model.pkl").exists()
    assert json.loads(machine.nasq("list", "--json").out())[0]["best"]["stage"] == "train"


def test_the_manuals_keras_trial_runs_in_place(machine):
    call = "import nasq; train(nasq.Trial({'layers': [8]}, {'epochs': 1}, output_dir='out'))"
    printed = machine.nasq("-c", blocks("docs/trials.md", "python")[0] + call, program=[sys.executable]).out()
    assert '"parameters": 610' in printed
    assert '"val_accuracy"' in printed
    assert (machine.folder / "out" / "model.keras").exists()


def test_the_manuals_tensorflow_cluster_is_valid(capsys):
    exec(blocks("docs/tools.md", "python")[0])
    assert capsys.readouterr().out.startswith('box-b:2222 {"cluster": ')


def test_the_manuals_job_is_valid_and_holds_the_manuals_architecture(tmp_path):
    (tmp_path / "job.yaml").write_text(blocks("docs/job-files.md", "yaml")[0])
    [architecture] = map(json.loads, everywhere("json"))
    assert NasJobSpec.from_file("job.yaml").space.architecture(architecture) == architecture


@pytest.mark.parametrize("block", everywhere("yaml"), ids=lambda block: block.partition(":")[0])
def test_each_part_of_a_job_is_valid(block):
    fields, given = job_spec(algorithm="random").model_dump(), YAML(typ="safe").load(block)
    fields["search"] |= {"job": given.pop("job")} if "job" in given else given.pop("search", {})
    assert NasJobSpec.checked(fields | given) != job_spec(algorithm="random")


def test_the_manuals_entry_point_is_nasqs_own():
    [shown] = map(tomllib.loads, everywhere("toml"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert shown["project"]["entry-points"] == project["entry-points"]


def test_the_manuals_commands_parse_and_it_names_every_command_and_setting():
    lines = [line for block in everywhere("sh") for line in block.splitlines() if line.startswith("nasq ")]
    assert lines
    for line in lines:
        _, name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
        cli.commands[name].make_context(name, arguments)
    reference = (ROOT / "docs" / "interface.md").read_text()
    assert [name for name in cli.commands if not re.search(rf"`(nasq )?{name}\b", reference)] == []
    settings = [f"NASQ_{name.upper()}" for name in Settings.model_fields if not name.startswith("aws")]
    assert [name for name in settings if name not in reference] == []


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        headings = re.findall(
            r"^#+ (.*)", path.read_text(errors="replace"), re.MULTILINE
        )  # it may be an image
        assert not anchor or anchor in [heading.lower().replace(" ", "-").rstrip("?") for heading in headings]
