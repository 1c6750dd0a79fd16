"""`--run-as`: the process that has the worker's token touches nothing of a job, and the one that does has no token."""
