"""Run one attempt, from when a worker has claimed it until its result is known."""
