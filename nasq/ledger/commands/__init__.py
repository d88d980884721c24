"""The ledger's commands, grouped by who sends them. `lua/commands/` carries them out."""
