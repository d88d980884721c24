"""The truth about every job, in Redis. Only this package knows the keys; see `lua/layout.lua`."""
