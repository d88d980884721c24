"""Exports of PyTorch modules. Each function returns what it found, for the test to judge."""

import sys

import torch

from nasq.torch import export, report_cost


class Named(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(9, 4)
        self.head = torch.nn.Sequential(torch.nn.Linear(11, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())

    def forward(self, size, ids, scale):
        kind = self.head(torch.cat([size, self.embedding(ids).flatten(1)], 1)) * scale
        return {"kind": kind, "price": kind.sum(1)}


class SingularValues(torch.nn.Module):
    def forward(self, matrices):
        return torch.linalg.svdvals(matrices)


def named(trial):
    """Time, train and export a module with keyword arguments, in batches that do not divide the examples."""
    torch.manual_seed(0)
    model, rows = Named(), {"size": torch.rand(7, 3), "ids": torch.randint(9, (7, 2))}
    batch = {"scale": 3, **{name: each[:2] for name, each in rows.items()}}
    before = {name: each.clone() for name, each in model.state_dict().items()}
    cost = report_cost(trial, model, batch, runtime="onnx")
    changed = sum(not torch.equal(each, before[name]) for name, each in model.state_dict().items())
    model(**rows, scale=1)["price"].square().sum().backward()
    torch.optim.SGD(model.parameters(), 0.001).step()
    found = export(trial, model, "onnx", batch).predict({name: each.numpy() for name, each in rows.items()})
    changed += sum(not each.training for each in model.modules())
    expected = model.eval()(**rows, scale=3)
    error = max(abs(found[name] - each.detach().numpy()).max() for name, each in expected.items())
    return {"score": 1, "error": error, "changed": changed, "untrained_bytes": cost["bytes"]}


def unusual(trial):
    export(trial, SingularValues(), "onnx", torch.rand(1, 3, 3))
    return 1


def without_exporter(trial):
    sys.modules["onnxscript"] = None  # which is how Python marks a module as absent
    report_cost(trial, torch.nn.Linear(3, 2), torch.rand(1, 3), runtime="onnx")
