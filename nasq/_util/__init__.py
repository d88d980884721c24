"""Small tools for files, locks, threads, text and Pareto fronts. Nothing here knows about jobs or trials."""
