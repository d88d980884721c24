"""The dashboard and the offline report. Both are read-only, and they share the page of a job."""
