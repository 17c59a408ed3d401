"""Holds the exit spec, which is the ordered list of the ways in which an attempt ends."""
