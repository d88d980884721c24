"""The baseline, in place of a template's model.py: 3x3 convolutions, batch normalization and max pooling."""

from itertools import count

from torch import nn

LAYOUTS = {  # a number is a convolution's relative width
    "four": [1, "pool", 2, "pool", 2, 2, "average"],
    "five": [1, 1, "pool", 2, 2, "pool", 2, "average"],
    "flat": [1, "pool", 2, "pool", 2, "pool"],
}


def build(params, shape, classes):
    """Return the narrowest network of `layout` that has at least `size` parameters."""
    models = (network(LAYOUTS[params["layout"]], width, shape, classes) for width in count(1, 0.5))
    return next(model for model in models if sum(w.numel() for w in model.parameters()) >= params["size"])


def network(layout, width, shape, classes):
    parts, (side, _, channels) = [], shape
    for layer in layout:
        if layer == "pool":
            parts.append(nn.MaxPool2d(2))
            side //= 2
        elif layer == "average":
            parts.append(nn.AdaptiveAvgPool2d(1))
            side = 1
        else:
            filters = int(layer * width)
            parts += [
                nn.Conv2d(channels, filters, 3, padding=1, bias=False),
                nn.BatchNorm2d(filters),
                nn.ReLU(),
            ]
            channels = filters
    return nn.Sequential(*parts, nn.Flatten(), nn.Linear(channels * side * side, classes))
