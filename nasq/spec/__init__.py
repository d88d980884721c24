"""The job specification: its models, the search space, and the code that reads job files."""
