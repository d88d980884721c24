"""Searches under a seeded series of faults, judged by a checker that shares no code with nasq."""
