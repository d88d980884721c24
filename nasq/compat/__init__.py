"""Compatibility with other services: import their job files, and run programs that were written for them."""
