"""Runs jobs through Slurm: the worker submits, watches and cancels, and `node` supervises each where it runs."""
