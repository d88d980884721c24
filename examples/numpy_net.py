"""A network with one hidden layer, in NumPy alone."""

import numpy as np
import rings


def scores(weights, x):
    w1, b1, w2 = weights
    return np.maximum(x @ w1 + b1, 0) @ w2


def gradients(weights, x, y):
    w1, b1, w2 = weights
    hidden = np.maximum(x @ w1 + b1, 0)
    odds = np.exp(hidden @ w2)
    error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(2)[y]) / len(x)
    back = error @ w2.T * (hidden > 0)
    return [x.T @ back, back.sum(axis=0), hidden.T @ error]


def fit(trial, world_size, total):
    """`total` sums an array over all ranks."""
    random, width = np.random.RandomState(0), trial.params["width"]
    weights = [random.randn(2, width), random.randn(width) / 2, random.randn(width, 2) / width]
    for x, y in rings.batches(trial.args["steps"]):
        for weight, gradient in zip(weights, gradients(weights, x, y)):
            weight -= 10 * trial.params["lr"] * total(gradient) / world_size
    rings.print_summary(world_size, weights)
    if trial.rank == 0:
        np.savez(trial.output_dir / "model.npz", *weights)
    return rings.accuracy(scores(weights, rings.held_out()[0]))
