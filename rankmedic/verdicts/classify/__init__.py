"""From evidence to a verdict. Pure functions over frozen records."""
