"""The source code of the releases that wrote earlier formats."""

import subprocess

COMMITS = {1: "251fc8c", 2: "ac6fa4f"}
"""The commit of each release, by the format of its ledger."""


def has_release(repository, commit):
    """Return whether git is installed and the checkout has the release's commit."""
    try:
        found = subprocess.run(["git", "cat-file", "-e", commit], cwd=repository, capture_output=True)
    except FileNotFoundError:
        return False
    return found.returncode == 0


def extract_release(repository, commit, folder):
    """Write the release's files into an existing folder."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=repository)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
