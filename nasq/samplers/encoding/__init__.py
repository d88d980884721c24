"""Encode architectures as numeric vectors, for the samplers that learn from results."""
