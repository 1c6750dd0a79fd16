"""Reading runs, submitting jobs and downloading checkpoints."""
