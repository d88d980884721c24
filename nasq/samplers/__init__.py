"""Samplers: the algorithms that propose architectures. They do no I/O."""
