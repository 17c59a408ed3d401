"""Limits that several layers share."""

MAX_WORLD_SIZE = 1_000_000
MAX_STAGES = 1000
