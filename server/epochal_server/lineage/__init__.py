"""Aliases, what each run has read, and from those what each model was made from."""
