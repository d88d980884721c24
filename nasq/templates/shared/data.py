"""The images. To use your own, set FOLDER and the `data` in job.yaml, or replace `load`."""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = None  # such as "/data/flowers", with a subfolder for each class; reading it needs Pillow
SIZE = 32  # each image is cropped to a square and scaled to so many pixels

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
SHAPES = ("disc", "ring", "square", "frame", "cross", "diamond")


def load(part: str) -> tuple[Any, Any, list[str]]:
    """Return the images of "train", "validation" or "test", their labels, and the classes' names.

    The images are bytes, of shape (count, SIZE, SIZE, 3), in a shuffled order. No trial loads "test".
    """
    sent = json.loads(os.environ.get("NASQ_DATA", "{}")).get("images")  # in a trial, its machine's copy
    if FOLDER is not None:
        return read_folder(Path(sent or FOLDER).expanduser(), part)
    if sent:
        raise ValueError(
            "the job has `data`; set FOLDER in data.py too, which the test on your machine reads"
        )
    return draw_shapes(part)


def read_folder(folder: Path, part: str) -> tuple[Any, Any, list[str]]:
    """Read one part of the images in a folder. A tenth are for validation, and a tenth for the test.

    A file's name decides, so adding files moves no test image into the training.
    """
    from PIL import Image, ImageOps

    files = [path.relative_to(folder) for path in folder.glob("*/**/*") if path.suffix.lower() in SUFFIXES]
    files = [path for path in files if not any(name.startswith((".", "__")) for name in path.parts)]
    classes = sorted({path.parts[0] for path in files})
    if not files:
        advice = "to send them to the workers, name their folder in the `data` of job.yaml"
        raise ValueError(f"there are no images in {folder.absolute()}; {advice}")
    if len(classes) < 2 or "train" in classes:
        raise ValueError(
            f"{folder.absolute()} must have a subfolder of images for each class, and has {classes}"
        )
    hashes = {path: zlib.crc32(bytes(path)) for path in files}
    chosen = [path for path in files if {0: "test", 1: "validation"}.get(hashes[path] % 10, "train") == part]
    if not chosen:
        raise ValueError(f"{folder} has only {len(files)} images, and none is left for {part}")
    chosen.sort(key=lambda path: (hashes[path], path))
    images = np.empty((len(chosen), SIZE, SIZE, 3), "uint8")
    for index, path in enumerate(chosen):
        try:
            with Image.open(folder / path) as image:
                images[index] = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (SIZE, SIZE))
        except OSError as error:
            raise ValueError(f"cannot read {folder / path}: {error}") from None
    return images, np.array([classes.index(path.parts[0]) for path in chosen]), classes


def draw_shapes(part: str) -> tuple[Any, Any, list[str]]:
    """Made-up images of one noisy shape each, so that the search runs without a download."""
    rng = np.random.default_rng(zlib.crc32(part.encode()))
    count = 1600 if part == "train" else 400
    labels, grid = rng.integers(len(SHAPES), size=count), np.linspace(-1, 1, SIZE)
    centre, radius = rng.uniform(-0.3, 0.3, (2, count, 1, 1)), rng.uniform(0.4, 0.7, (count, 1, 1))
    x, y = np.broadcast_arrays(abs(grid - centre[0]) / radius, abs(grid[:, None] - centre[1]) / radius)
    round_, boxy = np.hypot(x, y), np.maximum(x, y)
    masks = [round_ < 1, abs(round_ - 0.8) < 0.2, boxy < 0.9, abs(boxy - 0.7) < 0.2]
    masks += [(np.minimum(x, y) < 0.25) & (boxy < 1), x + y < 1]
    images = np.stack(masks)[labels, np.arange(count), ..., None] * rng.uniform(20, 80, (count, 1, 1, 3))
    return (images + rng.normal(90, 45, images.shape)).clip(0, 255).astype("uint8"), labels, list(SHAPES)
