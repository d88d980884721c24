"""Train one architecture, and save it with its preprocessing."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import data
import torch
from model import build

from nasq.torch import epochs

LOSSES = {"classification": torch.nn.functional.cross_entropy, "regression": torch.nn.functional.mse_loss}


def train(trial: Any) -> None:
    torch.manual_seed(trial.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    fitted, training, validation = data.load()
    inputs, targets = (torch.as_tensor(array, device=device) for array in training)
    arguments = {"params": trial.params, "inputs": inputs.shape[1], "outputs": fitted["target"]["outputs"]}
    model = build(**arguments).to(device)
    rate, decay = trial.params["lr"], trial.params["weight_decay"]
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay)
    batches = math.ceil(len(inputs) / trial.args["batch"])
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, trial.args["epochs"] * batches)
    # `epochs` saves a checkpoint after each epoch, resumes from it, and ends with the best weights.
    for epoch in epochs(trial, trial.args["epochs"], model=model, optimizer=optimizer, scheduler=scheduler):
        model.train()
        for chosen in torch.randperm(len(inputs)).tensor_split(batches):
            loss = LOSSES[fitted["task"]](model(inputs[chosen]), targets[chosen])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
        trial.report(epoch, **validate(model, fitted, *validation))
    torch.save({"arguments": arguments, "weights": model.cpu().state_dict()}, trial.output_dir / "model.pt")
    (trial.output_dir / "preprocessing.json").write_text(json.dumps(fitted, indent=2))


def validate(model: Any, fitted: dict[str, Any], inputs: Any, targets: Any) -> dict[str, Any]:
    found, truth = run(model, inputs), torch.as_tensor(targets)
    metrics = {"val_loss": LOSSES[fitted["task"]](found, truth)}
    if fitted["task"] == "regression":
        metrics["val_mae"] = (found - truth).abs().mean() * fitted["target"]["scale"]
    else:
        metrics["val_accuracy"] = (found.argmax(1) == truth).float().mean()
    return metrics


def run(model: Any, inputs: Any) -> Any:
    model.eval()
    device = next(model.parameters()).device
    with torch.no_grad():
        return torch.cat([model(batch.to(device)).cpu() for batch in torch.as_tensor(inputs).split(4096)])


def outputs(folder: Path, inputs: Any) -> Any:
    """Run a saved model on encoded rows. It gives a logit for each class, or the scaled number."""
    saved = torch.load(folder / "model.pt")
    model = build(**saved["arguments"])
    model.load_state_dict(saved["weights"])
    return run(model, inputs).numpy()
