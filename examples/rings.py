"""The examples' task: tell points inside a ring from those around it. No straight line can."""

import os

import numpy as np

RANK = int(os.environ.get("NASQ_RANK", "0"))


def points(count, seed):
    x = np.random.RandomState(seed).uniform(-1, 1, (count, 2)).astype("float32")
    return x, (np.hypot(x[:, 0], x[:, 1]) < 0.8).astype("int32")


def batches(steps):
    """Each rank draws other points, so their weights stay equal only if they exchange gradients."""
    for step in range(steps):
        yield points(64, [RANK, step])


def held_out():
    return points(1000, 1)


def accuracy(scores):
    """`scores` are a model's two outputs for each held-out point."""
    return float((np.asarray(scores).argmax(axis=1) == held_out()[1]).mean())


def print_summary(world_size, weights):
    checksum = sum(float(np.abs(np.asarray(each, "float64")).sum()) for each in weights)
    print(f"ranks={world_size} weights={checksum:.6f}")
