"""What an operator watches: Prometheus metrics, and the log of who did what."""
