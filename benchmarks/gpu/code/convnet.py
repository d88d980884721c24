"""The trial: 3 epochs of a small convolutional network, on 50,000 synthetic images of CIFAR-10's shape.

`python convnet.py COUNT` is the plain loop. It trains COUNT architectures in one process, and prints the
metrics of each as a line of JSON.
"""

import json
import sys
import time
from itertools import product

ARCHITECTURES = list(product((16, 32), (1, 2), (3, 5)))
"""The first stage's channels, the convolutions in each of the three stages, and their kernel size."""
IMAGES, HELD_OUT, BATCH, EPOCHS = 50_000, 2_000, 128, 3


def network(channels, depth, kernel):
    from torch import nn

    layers, before = [], 3
    for width in (channels, 2 * channels, 4 * channels):
        for _ in range(depth):
            convolution = nn.Conv2d(before, width, kernel, padding=kernel // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
            before = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(before * 16, 10))


def train(index, report):
    """Train one architecture. Return its accuracy, and the time at which it reached each step."""
    times = {"called": time.time()}
    import torch

    times["imported"] = time.time()
    torch.manual_seed(index)
    labels = torch.randint(10, (IMAGES + HELD_OUT,), device="cuda")
    times["opened"] = time.time()
    patterns = torch.randn((10, 3, 32, 32), device="cuda")
    images = torch.randn((len(labels), 3, 32, 32), device="cuda").add_(patterns[labels], alpha=0.1)
    model = network(*ARCHITECTURES[index % len(ARCHITECTURES)]).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    times["built"] = time.time()
    for epoch in range(EPOCHS):
        model.train()
        for batch in torch.randperm(IMAGES, device="cuda").split(BATCH)[: IMAGES // BATCH]:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            times.setdefault("stepped", time.time())
        with torch.no_grad():
            accuracy = (model.eval()(images[IMAGES:]).argmax(1) == labels[IMAGES:]).float().mean().item()
        report(step=epoch, accuracy=accuracy)
    return {"accuracy": accuracy, **times, "returned": time.time()}


def trial(trial):
    return train(trial.params["index"], trial.report)


if __name__ == "__main__":
    for index in range(int(sys.argv[1])):
        print(json.dumps(train(index, lambda **metrics: None)))
