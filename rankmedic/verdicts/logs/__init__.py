"""Parses log text. It uses only the standard library, since the runner carries some of it."""
