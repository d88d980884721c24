"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; Zalando Research), in place of a template's data.py."""

import gzip
import os
from pathlib import Path

import numpy as np

CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]
PARTS = {
    "train": ("train", slice(55000)),
    "validation": ("train", slice(55000, None)),
    "test": ("t10k", slice(None)),
}


def load(part):
    """Read the folder in FASHION_MNIST, or that of Debian's package `dataset-fashion-mnist`."""
    folder, (name, rows) = (
        Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")),
        PARTS[part],
    )

    def read(kind, header):
        return np.frombuffer(
            gzip.decompress((folder / f"{name}-{kind}-ubyte.gz").read_bytes())[header:], "u1"
        )

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8)
    return images[rows].copy(), labels[rows].astype("int64"), CLASSES
