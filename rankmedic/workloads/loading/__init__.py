"""Executes the Python that defines a pipeline, and turns what it launches into plans."""
