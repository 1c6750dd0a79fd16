"""Reads the run folders of Weights & Biases. Of its package, it takes only the messages that a `.wandb` file holds."""
