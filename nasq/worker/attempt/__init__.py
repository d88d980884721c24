"""Run one attempt (a single run of a trial), from when a worker has claimed it until its result is known."""
