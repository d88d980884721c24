"""Tests on a real NVIDIA GPU, which must be idle. `make test-gpu` runs them."""
