"""Runs ranks as Kubernetes pods."""
