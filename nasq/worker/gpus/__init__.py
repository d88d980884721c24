"""A worker's GPUs: finding them, and checking that they work."""
