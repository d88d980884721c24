"""Run one attempt of a trial, from its lease to its outcome."""
