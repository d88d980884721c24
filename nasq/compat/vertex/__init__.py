"""Vertex AI NAS: import its jobs, and run the training programs that were written for it."""
