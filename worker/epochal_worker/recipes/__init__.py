"""The built-in recipes, one file each.

A recipe is a module with a docstring, a pydantic `Config` and `train(config)`, named by an entry point in the group
`epochal.recipes`. It uses the public SDK and `epochal_worker.training`, as a user's script would.
"""
