"""The samplers beside Optuna's, on replayed training results. See `docs/search-quality.md`."""
