"""The web dashboard and the offline HTML report. Both are read-only, and show the same page for a job."""
