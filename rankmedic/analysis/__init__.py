"""Finds patterns across many attempts, jobs or nights."""
