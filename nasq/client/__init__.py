"""The producer: submitting jobs, following them and fetching what they made."""
