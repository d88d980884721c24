"""Vertex AI NAS: import its jobs, and run its trainers."""
