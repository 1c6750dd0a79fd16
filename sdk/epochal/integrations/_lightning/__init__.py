"""The logger and the callback without their base classes, which `lightning` and `pytorch_lightning` each have."""
