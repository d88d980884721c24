"""Azure Batch AI: import its jobs, and run its programs."""
