"""Deleted runs and projects, which can be brought back until they are purged."""
