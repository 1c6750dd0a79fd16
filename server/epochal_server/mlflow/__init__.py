"""MLflow's tracking protocol, as a second door to the same projects, runs, scalars and files."""
