"""Encode architectures as vectors, for the samplers that learn."""
