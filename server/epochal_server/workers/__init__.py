"""The workers that have connected, and the recipes that they offer."""
