"""The training that all tuners run: a small convolutional network, with a checkpoint after each epoch.

Fashion-MNIST is by Xiao, Rasul and Vollgraf (2017). It is read on import, once for all trials of a process,
from the folder in FASHION_MNIST or that of Debian's package `dataset-fashion-mnist`.
"""

import gzip
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from space import EPOCHS
from torch import nn

import nasq
from nasq.torch import epochs

_FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
_TRAINING_IMAGES, _VALIDATION_IMAGES, _TEST_IMAGES = 8000, 4000, 10000
_EVALUATION_BATCH = 500


def _read(part: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    with gzip.open(_FOLDER / f"{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(16 + count * 28 * 28)[16:], "u1").reshape(count, 1, 28, 28)
    with gzip.open(_FOLDER / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(8 + count)[8:], "u1")
    return (images.astype("float32") - 73) / 90, labels.astype("int64")


_KNOWN = _read("train", _TRAINING_IMAGES + _VALIDATION_IMAGES)
_TRAINING = [each[:_TRAINING_IMAGES] for each in _KNOWN]
_VALIDATION = [each[_TRAINING_IMAGES:] for each in _KNOWN]
_TEST = _read("t10k", _TEST_IMAGES)


def _network(params: dict[str, Any]) -> nn.Module:
    """Each convolution halves the image, and has twice the filters of the one before."""
    layers, channels, size, kernel = [], 1, 28, params["kernel"]
    for depth in range(params["conv_layers"]):
        filters = params["filters"] * 2**depth
        layers.append(nn.Conv2d(channels, filters, kernel, stride=2, padding=kernel // 2))
        if params["batch_norm"]:
            layers.append(nn.BatchNorm2d(filters))
        layers.append(nn.ReLU())
        channels, size = filters, (size + 1) // 2
    hidden = nn.Linear(channels * size * size, params["units"])
    head = [nn.Flatten(), hidden, nn.ReLU(), nn.Dropout(params["dropout"]), nn.Linear(params["units"], 10)]
    return nn.Sequential(*layers, *head)


def _optimizer(params: dict[str, Any], model: nn.Module) -> torch.optim.Optimizer:
    settings = {"lr": params["learning_rate"], "weight_decay": params["weight_decay"]}
    if params["optimizer"] == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=0.9, **settings)
    return torch.optim.AdamW(model.parameters(), **settings)


@torch.no_grad()
def _accuracy(model: nn.Module, images: np.ndarray, labels: np.ndarray) -> float:
    model.eval()
    batches = torch.from_numpy(images).split(_EVALUATION_BATCH)
    guesses = torch.cat([model(batch).argmax(1) for batch in batches])
    return 100 * float((guesses.numpy() == labels).mean())


def train(trial: nasq.Trial, tell: Callable[[int, float], None] | None = None) -> float:
    """Train, and return the last validation accuracy. `tell` gets each epoch's, and raises to stop.

    Each epoch is added to the file in EPOCH_LOG. The last one has the test accuracy, which no tuner sees.
    """
    torch.set_flush_denormal(True)  # or a network that decays to zero takes many times as long
    torch.manual_seed(trial.seed)
    model = _network(trial.params)
    optimizer = _optimizer(trial.params, model)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    images, labels = map(torch.from_numpy, _TRAINING)
    for epoch in epochs(trial, EPOCHS, model=model, optimizer=optimizer, schedule=schedule):
        started = time.thread_time()
        model.train()
        for batch in torch.randperm(len(labels)).split(trial.params["batch_size"]):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
        accuracy = _accuracy(model, *_VALIDATION)
        entry = {"epoch": epoch, "seconds": time.thread_time() - started, "validation": accuracy}
        if epoch == EPOCHS:
            entry["test"] = _accuracy(model, *_TEST)
        with Path(os.environ["EPOCH_LOG"]).open("a") as log:
            log.write(json.dumps(entry | {"time": time.time()}) + "\n")
        trial.report(epoch, accuracy=accuracy)
        if tell:
            tell(epoch, accuracy)
    return accuracy


def on_nasq(trial: nasq.Trial) -> None:
    train(trial)
