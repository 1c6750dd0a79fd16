"""Measurements of speed, memory and endurance. Run each from the checkout, as `python -m benchmarks.NAME`."""
