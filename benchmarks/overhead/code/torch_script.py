"""An argparse script that trains a small dense network with PyTorch, for 200 steps on made-up data."""

import argparse
import time

import torch
from stamp import stamp

began = time.monotonic()
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float)
width = 32 + round(96 * parser.parse_args().x)
inputs = torch.randn(2000, 64)
labels = inputs[:, :10].argmax(1)
model = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10))
optimizer = torch.optim.Adam(model.parameters())
for batch in torch.randint(2000, (200, 32)):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
    optimizer.step()
print(f"score={(model(inputs).argmax(1) == labels).float().mean():.4f}")
stamp(began)
