"""The budget policy on simulated jobs. `docs/deadlines.md` has the method."""
