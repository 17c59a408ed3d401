"""The rules for retries, waits and the order of ranks. Pure."""
