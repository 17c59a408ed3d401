"""What an attempt and its watcher both use."""
