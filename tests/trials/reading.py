"""A trial that reads its data."""

import zlib


def checksum(root):
    """A number that depends on the name and the content of each file."""
    files = [path for path in [root, *root.rglob("*")] if path.is_file()]
    return sum(zlib.crc32(path.read_bytes(), zlib.crc32(bytes(path.relative_to(root)))) for path in files)


def run(trial):
    return {"score": sum(map(checksum, trial.data.values()))}
