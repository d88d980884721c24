"""Check a job on this machine, before it is sent to a fleet."""
