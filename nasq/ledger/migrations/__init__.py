"""Upgrade a ledger that an earlier release wrote."""
