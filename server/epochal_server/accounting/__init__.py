"""Where the time went: for one run as a timeline, and for many as usage."""
