"""Submitting jobs and handing them to workers."""
