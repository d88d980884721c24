"""The space that all tuners search, in the form of a nasq job file, and the length of a training."""

EPOCHS = 27
SPACE = {
    "conv_layers": {"type": "int", "low": 1, "high": 3},
    "filters": {"type": "int", "low": 4, "high": 32, "log": True},
    "kernel": [3, 5],
    "batch_norm": [False, True],
    "units": {"type": "int", "low": 16, "high": 256, "log": True},
    "dropout": {"type": "float", "low": 0.0, "high": 0.7},
    "optimizer": ["sgd", "adamw"],
    "learning_rate": {"type": "float", "low": 1e-4, "high": 0.3, "log": True},
    "weight_decay": {"type": "float", "low": 1e-6, "high": 0.1, "log": True},
    "batch_size": {"type": "int", "low": 32, "high": 256, "log": True},
}
