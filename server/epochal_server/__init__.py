"""The Epochal server. Internal: start it with `epochal serve`."""
