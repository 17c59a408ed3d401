"""The Slack summary: its layout, and its delivery."""
