import subprocess
import sys

import pytest

from tests.harness import ROOT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """A folder in which only the wheel of nasq is installed, to put before this checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder, ROOT], check=True)
    return folder
