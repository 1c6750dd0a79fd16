"""Alerts by webhook and email: finding what to tell of, and delivering it."""
