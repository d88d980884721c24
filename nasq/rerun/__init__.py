"""Run a recorded trial again on this machine, in the foreground."""
