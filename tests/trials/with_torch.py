"""Times a PyTorch model, and reports what the timing has left of it."""

import torch

from nasq.torch import report_cost


def timed(trial):
    layers = [torch.nn.Linear(4, trial.params["x"] + 1), torch.nn.BatchNorm1d(trial.params["x"] + 1)]
    model = torch.nn.Sequential(*layers, torch.nn.Dropout().eval())
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    for inputs in (torch.ones(1, 4), (torch.ones(1, 4),), {"input": torch.ones(1, 4)}):
        report_cost(trial, model, inputs)
    return {"score": model[1].num_batches_tracked.item(), "training": sum(each.training for each in model)}
