"""The coordinator, which advances and repairs jobs. It can rebuild all its state from the ledger."""
