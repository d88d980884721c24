"""The types that the ledger, the scheduler, workers and clients share. Nothing here does I/O."""
