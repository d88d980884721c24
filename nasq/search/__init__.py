"""Samplers. They are pure: the same space, seed and history give the same proposals."""
