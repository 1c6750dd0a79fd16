"""Gives a job the packages that its code declares. `providing` is the way in."""
