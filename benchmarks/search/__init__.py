"""The samplers beside Optuna's, on replayed training results. `docs/search.md` has the method."""
