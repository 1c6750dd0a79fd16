"""The spool: what a run has recorded on this machine, and its delivery to the server."""
