"""Runs, their attempts and leases, rewinds and forks."""
