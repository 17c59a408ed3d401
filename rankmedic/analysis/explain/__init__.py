"""Finds the properties that go with failure."""
