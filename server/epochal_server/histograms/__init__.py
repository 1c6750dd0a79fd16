"""A run's histograms: their rows, the digests behind heat maps, and the table of layers."""
