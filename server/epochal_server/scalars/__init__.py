"""Logged values: a journal for writing, and compressed chunks for reading."""
