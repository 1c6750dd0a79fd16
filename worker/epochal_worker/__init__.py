"""The worker agent, the training library and the recipes."""
