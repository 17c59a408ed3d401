"""Turns the log of a failed attempt into a verdict."""
