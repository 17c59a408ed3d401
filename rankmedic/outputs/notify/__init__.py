"""Sends a report to everyone who listens: Slack, Apprise URLs and Prefect's notification blocks."""
