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


def write_files(machine, *pages):
    """Save each block whose first line is a comment with a file's name."""
    for block in [each for page in pages for kind in ("python", "yaml") for each in blocks(page, kind)]:
        if name := re.match(r"# (\S+)\n", block):
            (machine.folder / name[1]).write_text(block)


def commands(block):
    lines = [line.partition(" > ")[0] for line in block.splitlines() if line.startswith("nasq ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


def test_no_python_is_left_unchecked():
    counts = {page: len(found) for page in PAGES if (found := blocks(page, "python"))}
    pages = ("README.md", "docs/scripts.md", "docs/trials.md", "docs/interface.md", "docs/tools.md")
    assert counts == dict.fromkeys(pages, 1) | {"docs/trials.md": 2}


@pytest.mark.parametrize(("page", "model"), [("README.md", "model.keras"), ("docs/scripts.md", "model.pkl")])
def test_a_pages_commands_end_with_a_trained_model(machine, page, model):
    write_files(machine, page)
    for block in blocks(page, "sh"):
        for words in commands(block):
            machine.nasq(*words)
    assert (machine.folder / "winner" / model).exists()
    assert json.loads(machine.nasq("list", "--json").out())[0]["best"]["stage"] == "train"


def test_the_manuals_function_runs_by_itself_and_in_a_search_from_python(machine):
    write_files(machine, "docs/trials.md", "docs/interface.md")
    call = "import line, nasq; line.train(nasq.Trial(params={'lr': 0.25}, args={'epochs': 1}))"
    assert '"loss": 2.25' in machine.nasq("-c", call, program=[sys.executable]).out()
    assert "{'lr': 0." in machine.nasq("search.py", program=[sys.executable]).out()
    assert float((machine.folder / "winner" / "weight.txt").read_text()) == pytest.approx(3, abs=0.1)


def test_the_manuals_function_that_can_be_suspended_resumes(machine):
    write_files(machine, "docs/trials.md")
    for epochs, loss in [(1, 2.25), (2, 0.5625)]:
        trial = f"nasq.Trial({{'lr': 0.25}}, {{'epochs': {epochs}}}, checkpoint_dir='saved')"
        call = f"import nasq, resuming; resuming.train({trial})"
        assert json.loads(machine.nasq("-c", call, program=[sys.executable]).out())["loss"] == loss


def test_the_manuals_tensorflow_cluster_is_valid(capsys):
    exec(blocks("docs/tools.md", "python")[0])
    assert capsys.readouterr().out.startswith('box-b:2222 {"cluster": ')


def test_the_manuals_job_is_valid_and_holds_the_manuals_architecture(tmp_path):
    (tmp_path / "job.yaml").write_text(blocks("docs/job-files.md", "yaml")[0])
    [architecture] = map(json.loads, everywhere("json"))
    assert NasJobSpec.from_file("job.yaml").space.architecture(architecture) == architecture


@pytest.mark.parametrize("block", everywhere("yaml"), ids=lambda block: block.split()[block.startswith("#")])
def test_each_part_of_a_job_is_valid(block):
    fields, given = job_spec(algorithm="random").model_dump(), YAML(typ="safe").load(block)
    fields["search"] |= {"job": given.pop("job")} if "job" in given else given.pop("search", {})
    assert NasJobSpec.checked(fields | given) != job_spec(algorithm="random")


def test_the_manuals_entry_point_is_nasqs_own():
    [shown] = map(tomllib.loads, everywhere("toml"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert shown["project"]["entry-points"] == project["entry-points"]


def test_the_manuals_commands_parse_and_it_names_every_command_and_setting():
    lines = [words for block in everywhere("sh") for words in commands(block)]
    assert lines
    for name, *arguments in lines:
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
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, target


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if f"({page})" not in readme] == ["README.md"]
