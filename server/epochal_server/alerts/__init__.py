"""Webhooks: finding what to tell of, and delivering it."""
