"""What a user asks for: the job, its space and its tools, and the files that hold them."""
