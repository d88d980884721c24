"""Show jobs and trials as text, HTML, CSV or a data frame."""
