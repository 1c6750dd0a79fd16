"""The parts of the Stable-Baselines3 callback."""
