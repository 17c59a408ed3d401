"""Frozen records and enums that all layers share. It imports nothing else of rankmedic."""
