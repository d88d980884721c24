"""The source code of the release that wrote format 1."""

import subprocess

COMMIT = "251fc8c"


def has_release(repository):
    """Return whether git is installed and the checkout has the release's commit."""
    try:
        found = subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=repository, capture_output=True)
    except FileNotFoundError:
        return False
    return found.returncode == 0


def extract_release(repository, folder):
    """Write the release's files into an existing folder."""
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=repository)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
