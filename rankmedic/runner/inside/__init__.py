"""The code that runs inside the user's own process."""
