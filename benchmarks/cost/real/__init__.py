"""Search quality by CPU time, with real training on Fashion-MNIST and each tuner's real processes."""
