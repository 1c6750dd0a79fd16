"""Artifacts: named folders with numbered versions, made of the same filesets and blobs as checkpoints."""
