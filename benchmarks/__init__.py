"""Measurements of nasq. Run them from the root of the repository, with `python -m`."""
