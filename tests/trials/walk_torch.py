"""See `walk.py`. With `sharded`, the ranks share four weights, which keep their distances."""

import torch
from walk import Walk

from nasq.torch import epochs


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(4.0))

    def forward(self):
        return self.weight * 1


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def train(trial):
    walk = Walk(trial)
    if trial.world_size > 1:
        torch.distributed.init_process_group("gloo")
    for _ in walk.each_model():
        model = Net()
        if getattr(walk, "sharded", False):
            from torch.distributed.fsdp import fully_shard

            fully_shard(model)
        fit(walk, model)
        weight = whole(model.state_dict()["weight"])
        walk.weights.append(weight[0].item())
    print("weights", weight.tolist())
    if trial.rank == 0:
        torch.save({"weight": weight}, trial.output_dir / "model.pt")
    if trial.world_size > 1:  # or a thread of Gloo's may abort the process as it exits
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    return walk.result()


def fit(walk, model):
    optimizer = torch.optim.SGD(model.parameters(), walk.rate, momentum=getattr(walk, "momentum", 0))
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, walk.decay)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "plateau": plateau}
    for epoch in epochs(walk.trial, walk.epochs, **parts):
        for _ in range(2):
            optimizer.zero_grad()
            (-walk.stride() * model().sum()).backward()
            optimizer.step()
        schedule.step()
        loss = abs(whole(model.state_dict()["weight"])[0].item() - walk.target)
        if walk.plateau:
            plateau.step(loss)
        walk.validated(epoch)
        if walk.trial.rank == 0 or not getattr(walk, "only_rank_0_reports", False):
            walk.trial.report(epoch, val_loss=loss)
        if epoch == getattr(walk, "breaks_at", None):
            break
