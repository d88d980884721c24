"""The dashboard and the report. Both only read, and a job's page is the same in each."""
