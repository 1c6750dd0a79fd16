"""Runs in the order of their best checkpoints."""
