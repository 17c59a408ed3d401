"""Log text: cleaning, redacting and parsing. Standard library only, since the probe carries some of it."""
