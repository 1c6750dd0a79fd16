"""Histograms: `binning` values where they live, and `watching` a model at the run's own `steps`."""
