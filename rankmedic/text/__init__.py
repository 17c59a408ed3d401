"""Cleans, redacts and phrases text."""
