"""What a trial costs beside its own work, next to Ray Tune, Optuna and bare Celery."""
