"""Caffe2."""

import numpy as np
import rings
from caffe2.python import brew, model_helper, optimizer, workspace


def train(trial):
    model, width = model_helper.ModelHelper(), trial.params["width"]
    hidden = brew.relu(model, brew.fc(model, "point", "hidden", 2, width), "active")
    scores = brew.fc(model, hidden, "scores", width, 2)
    _, loss = model.net.SoftmaxWithLoss([scores, "label"], ["odds", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, trial.params["lr"])
    workspace.RunNetOnce(model.param_init_net)

    def step(x, y):
        workspace.FeedBlob("point", x)
        workspace.FeedBlob("label", y)
        workspace.RunNetOnce(model.net)

    for batch in rings.batches(trial.args["steps"]):
        step(*batch)
    weights = {str(name): workspace.FetchBlob(name) for name in model.params}
    np.savez(trial.output_dir / "model.npz", **weights)
    rings.print_summary(1, weights.values())
    step(*rings.held_out())  # its scores come before its update
    return rings.accuracy(workspace.FetchBlob("scores"))
