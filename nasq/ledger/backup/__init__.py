"""Copy the ledger to a file, and put such a copy back."""
