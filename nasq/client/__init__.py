"""The client API: submit jobs, follow them and fetch their results."""
