"""Bayesian optimization, the default sampler."""
