"""Everything that uses Celery: its app, its messages and chords, and the processes that consume them."""
