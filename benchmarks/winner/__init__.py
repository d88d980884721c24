"""How far the verdict on a winner can be trusted. `docs/winner.md` has the method."""
