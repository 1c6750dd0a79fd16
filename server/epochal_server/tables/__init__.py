"""Logged tables: reading them, choosing and lining up their rows, and exporting them."""
