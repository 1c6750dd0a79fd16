"""Checkpoints, their scores and aliases, and the enforcement of policies."""
