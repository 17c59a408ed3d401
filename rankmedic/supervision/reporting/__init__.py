"""Tells people of a run: its log, its notices and its report."""
