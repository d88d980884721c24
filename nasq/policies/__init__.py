"""The rules of a search, as pure functions. The ledger stores what they decide."""
