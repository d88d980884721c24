"""Celery: the app, routes, chords and the processes that consume. It delivers; the ledger decides."""
