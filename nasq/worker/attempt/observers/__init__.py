"""The parts of an attempt that watch its trial as it runs."""
