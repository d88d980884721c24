"""Advancing jobs and repairing them. It keeps nothing that it cannot rebuild from the ledger."""
