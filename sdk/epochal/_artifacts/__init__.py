"""Logging artifacts and using them. Nothing here is imported until a script does either."""
