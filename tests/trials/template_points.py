"""Run in a template's folder: print each network's trainable parameters, after an optional training step.

Standard input has JSON: the architectures, the images' size, the number of classes, and whether to train.
"""

import json
import sys

import numpy as np

sys.path.insert(0, "")
from model import build

points, size, classes, trains = json.load(sys.stdin)
images, labels = np.random.default_rng(0).uniform(0, 255, (2, size, size, 3)).astype("float32"), np.arange(2)
for params in points:
    model = build(params, (size, size, 3), classes)
    if keras := sys.modules.get("keras"):
        if trains:
            before = model.trainable_weights[-1].numpy()
            model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), run_eagerly=True)
            assert np.isfinite(model.train_on_batch(images, labels))
            assert (model.trainable_weights[-1].numpy() != before).any()
        print(sum(int(np.prod(each.shape)) for each in model.trainable_weights))
        keras.backend.clear_session()
    else:
        torch, weights = sys.modules["torch"], list(model.parameters())
        if trains:
            before, inputs = weights[-1].clone(), torch.tensor(images).permute(0, 3, 1, 2) / 255
            (loss := torch.nn.functional.cross_entropy(model(inputs), torch.tensor(labels))).backward()
            torch.optim.SGD(weights, 0.01).step()
            assert loss.isfinite() and (weights[-1] != before).any()
        print(sum(each.numel() for each in weights))
