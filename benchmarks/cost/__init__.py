"""Search quality by cost: tuners replayed on published learning curves, in simulated time."""
