"""The release's version is stated once, and every part reports that."""

import json

from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager

import nasq
from tests.harness import ROOT


def test_the_package_the_command_and_the_changelog_have_one_version(machine):
    assert ProjectMetadata(str(ROOT), PluginManager()).version == nasq.__version__
    assert machine.nasq("--version").out() == f"nasq, version {nasq.__version__}\n"
    assert f"\n## {nasq.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_workers_and_the_coordinator_report_their_version(ready):
    assert [member.nasq_version for member in ready.ledger.read.fleet().live] == [nasq.__version__] * 3
    workers = json.loads(ready.nasq("workers", "--json").out())
    assert [worker["nasq_version"] for worker in workers] == [nasq.__version__] * 2
