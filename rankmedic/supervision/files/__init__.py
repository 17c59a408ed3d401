"""Moves, publishes and removes a stage's files in storage."""
