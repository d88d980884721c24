"""Collect an attempt's log and metrics."""
