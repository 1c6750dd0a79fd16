"""Content-addressed storage for the files of checkpoints and code snapshots."""
