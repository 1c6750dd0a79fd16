"""Claims jobs and supervises their processes. Internal: start it with `epochal worker`."""
