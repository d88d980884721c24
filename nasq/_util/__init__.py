"""Locks, timers and threads. Nothing here knows about jobs or trials."""
