"""Statistics of a job's results, which are shown to users."""
