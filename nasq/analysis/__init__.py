"""Statistics over a job's results, for users to read."""
