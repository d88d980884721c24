"""Store a job's data by content in the artifact store, and fetch it from there."""
