"""Train one architecture. `python train.py FOLDER` scores a downloaded model on the test images."""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path
from typing import Any

import data
import torch
from model import build

from nasq.torch import epochs, export, report_cost

EXPORT = None  # "onnx" times and scores a file of that format; None, PyTorch's model


def train(trial: Any) -> dict[str, float]:
    torch.manual_seed(trial.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (images, labels, classes), validation = data.load("train"), data.load("validation")[:2]
    count, batch = math.ceil(trial.args["share"] * len(images)), trial.args["batch"]
    arguments = {"params": trial.params, "shape": images.shape[1:], "classes": len(classes)}
    model = build(**arguments).to(device)
    # A model that breaks a constraint ends here.
    report_cost(trial, model, as_inputs(images[:1], model), runtime=EXPORT)
    optimizer = torch.optim.Adam(model.parameters(), trial.args["lr"])
    batches = math.ceil(count / batch)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, trial.args["epochs"] * batches)
    # `epochs` saves a checkpoint after each epoch, and resumes from it.
    for epoch in epochs(trial, trial.args["epochs"], model=model, optimizer=optimizer, scheduler=scheduler):
        model.train()
        for chosen in torch.randperm(count).tensor_split(batches):
            logits = model(as_inputs(images[chosen.numpy()], model))
            loss = torch.nn.functional.cross_entropy(logits, torch.as_tensor(labels)[chosen].to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
        trial.report(epoch, loss=loss, val_accuracy=accuracy(model, *validation))
    torch.save({"arguments": arguments, "weights": model.cpu().state_dict()}, trial.output_dir / "model.pt")
    (trial.output_dir / "classes.json").write_text(json.dumps(classes))
    if EXPORT is None:
        return {}
    exported = export(trial, model, EXPORT, as_inputs(images[:1], model))
    predicted = exported.predict(as_inputs(validation[0], model)).argmax(1)
    return {"val_accuracy": (predicted == validation[1]).mean()}  # this replaces the last epoch's


def measure(trial: Any) -> None:
    """Time one architecture without training it, for a `measure` stage."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images, _, classes = data.load("validation")
    model = build(trial.params, images.shape[1:], len(classes)).to(device)
    report_cost(trial, model, as_inputs(images[:1], model), runtime=EXPORT)


def as_inputs(images: Any, model: Any) -> Any:
    """Turn bytes with channels last into what the model takes: values from 0 to 1, with channels first."""
    return torch.as_tensor(images).to(next(model.parameters()).device).permute(0, 3, 1, 2) / 255


def accuracy(model: Any, images: Any, labels: Any) -> float:
    model.eval()
    with torch.no_grad():
        logits = [model(as_inputs(images[at : at + 128], model)) for at in range(0, len(images), 128)]
    return float((torch.cat(logits).argmax(1).cpu().numpy() == labels).mean())


def load_model(folder: Path) -> Any:
    """Load a model. It gives a logit for each class in classes.json."""
    saved = torch.load(folder / "model.pt")
    model = build(**saved["arguments"])
    model.load_state_dict(saved["weights"])
    return model.eval()


if __name__ == "__main__":
    images, labels, _ = data.load("test")
    score = accuracy(load_model(Path(sys.argv[1])), images, labels)
    print(f"Test accuracy: {score:.4f} on {len(labels)} images")
