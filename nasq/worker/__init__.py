"""The worker: claim trials from the queues, run them, and report their results."""
