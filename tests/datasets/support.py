"""Made-up data, and a store to send it to without a fleet."""

import random

from nasq.artifacts import open_store
from nasq.datasets.fetch import Fetch
from nasq.datasets.local_copy import LocalCopy
from nasq.datasets.objects import DataObjects
from nasq.datasets.source import Source
from nasq.datasets.submit import submitting
from nasq.job_code.credentials import why_left_out_of_data

MB = 1 << 20


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def photos(root, count=600, size=20_000, seed=0):
    draw = random.Random(seed)
    return write(root, {f"class-{n % 6}/{n}.jpg": draw.randbytes(size) for n in range(count)})


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def tree(root):
    """The content of each file below a folder, and None for each folder."""
    return {
        str(path.relative_to(root)): path.read_bytes() if path.is_file() else None for path in root.rglob("*")
    }


def source(path):
    return Source(path, {}, why_left_out_of_data)


class Store:
    def __init__(self, settings):
        self.settings = settings
        self.artifacts = open_store(settings)
        self.objects = DataObjects(self.artifacts)

    def send(self, path, job="job", advance=lambda size: None):
        """Return the digest. `sent` is then the number of bytes that were written."""
        with submitting(self.artifacts, job, "ledger") as submit:
            stored, self.sent = submit.send(source(path), advance)
        return stored.digest

    def fetch(self, digest, folder=None, report=lambda done: None):
        copy = LocalCopy(folder or self.settings.home / "copies" / digest)
        Fetch(self.objects, digest, copy, report).run()
        assert copy.is_intact(lambda: None)
        return copy.path()

    def contents(self):
        return self.objects.blobs.names() | self.objects.pages.names() | self.objects.manifests.names()
