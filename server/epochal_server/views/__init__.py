"""Views that people have saved of the page of a project."""
