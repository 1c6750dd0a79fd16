"""Text, images and files that runs log."""
