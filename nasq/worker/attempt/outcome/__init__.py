"""Decide how an attempt has ended."""
