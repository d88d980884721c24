"""The artifact store in an S3 bucket. It is imported only when used, since obstore is slow to load."""
