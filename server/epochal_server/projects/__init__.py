"""Projects, which group runs and share blobs."""
