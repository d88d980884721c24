"""A plain PyTorch loop that resumes. Several ranks use DistributedDataParallel, as under torchrun."""

import os

import rings
import torch
from torch import distributed, nn

from nasq.torch import epochs


def train(trial):
    torch.manual_seed(trial.seed)
    gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if gpu else "cpu")
    distributed.init_process_group("nccl" if gpu else "gloo")
    width = trial.params["width"]
    model = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 2)).to(device)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(parallel.parameters(), trial.params["lr"])
    for epoch in epochs(trial, trial.args["epochs"], model=model, optimizer=optimizer):
        for x, y in rings.batches(30):
            optimizer.zero_grad()
            scores = parallel(torch.tensor(x, device=device))
            nn.functional.cross_entropy(scores, torch.tensor(y, device=device).long()).backward()
            optimizer.step()
        with torch.no_grad():
            scores = model(torch.tensor(rings.held_out()[0], device=device))
        trial.report(epoch, accuracy=rings.accuracy(scores.cpu()))
    rings.print_summary(distributed.get_world_size(), model.cpu().state_dict().values())
    if trial.rank == 0:
        torch.save(model.state_dict(), trial.output_dir / "model.pt")
    distributed.destroy_process_group()
