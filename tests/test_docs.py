"""The README's search runs, the manual's job is valid, and links resolve."""

import json
import re
import sys

from ruamel.yaml import YAML

from nasq import NasJobSpec
from tests.harness import ROOT, job_spec


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_search_runs(machine):
    for block in blocks("README.md", "python"):
        (machine.folder / re.match(r"# (\S+)", block)[1]).write_text(block)
    assert "'layers': [" in machine.nasq("search.py", program=[sys.executable]).out()
    assert (machine.folder / "winner" / "model.pkl").exists()
    assert json.loads(machine.nasq("list", "--json").out())[0]["best"]["stage"] == "train"


def test_the_manuals_job_is_valid_and_holds_the_manuals_architecture(tmp_path):
    (tmp_path / "job.yaml").write_text(blocks("docs/job-files.md", "yaml")[0])
    architecture = json.loads(blocks("docs/job-files.md", "json")[0])
    assert NasJobSpec.from_file("job.yaml").space.architecture(architecture) == architecture


def test_the_manuals_search_rules_are_valid():
    for block in blocks("docs/search.md", "yaml"):
        fields, given = job_spec().model_dump(), YAML(typ="safe").load(block)
        fields["search"] |= given.pop("search", {})
        assert NasJobSpec.checked(fields | given) != job_spec()


def test_the_manuals_tensorflow_cluster_is_valid(capsys):
    exec(blocks("docs/tools.md", "python")[0])
    assert capsys.readouterr().out.startswith('box-b:2222 {"cluster": ')


def test_links_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target).read_text(errors="replace")  # it may be an image
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            assert not anchor or anchor in [
                heading.lower().replace(" ", "-").rstrip("?") for heading in headings
            ]
