"""Turns a request into a run: its pipeline, credentials, engines and notifier."""
