"""PyTorch's DistributedDataParallel, set up from the environment as under torchrun."""

import os

import rings
import torch
from torch import distributed, nn


def train(trial):
    gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if gpu else "cpu")
    distributed.init_process_group("nccl" if gpu else "gloo")
    width = trial.params["width"]
    model = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 2)).to(device)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(parallel.parameters(), trial.params["lr"])
    for x, y in rings.batches(trial.args["steps"]):
        optimizer.zero_grad()
        scores = parallel(torch.tensor(x, device=device))
        nn.functional.cross_entropy(scores, torch.tensor(y, device=device).long()).backward()
        optimizer.step()
    model.cpu().requires_grad_(False)
    rings.print_summary(distributed.get_world_size(), model.parameters())
    if trial.rank == 0:
        torch.save(model.state_dict(), trial.output_dir / "model.pt")
    distributed.destroy_process_group()
    return rings.accuracy(model(torch.tensor(rings.held_out()[0])))
