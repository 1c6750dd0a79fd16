"""Logging, storing, charting and searching scalars, beside Trackio, MLflow and TensorBoard."""
