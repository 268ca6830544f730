"""Writes a model in the core's closed set of ops while it is traced, for `portable=True`."""
