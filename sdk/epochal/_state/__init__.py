"""Turning a training state into safetensors files and back, without pickle."""
