"""The coordinator: the process that creates each job's next trials, and repairs jobs after failures.

It can rebuild all its state from the ledger.
"""
