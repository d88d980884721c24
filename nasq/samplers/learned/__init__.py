"""Searching a space that is learned from what an Optuna objective asks for."""
