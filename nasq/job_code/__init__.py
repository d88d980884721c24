"""A job's code: which files are sent to the workers, and what its requirements are."""
