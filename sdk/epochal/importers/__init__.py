"""Reads other tools' logs into runs. Internal: use `epochal import`.

`sources` finds the logs, each format's reader fills a `staging.Stage`, and `sending` gives the server what it lacks.
`logs` takes files through those steps, and `mlflow` the runs of a tracking server. `wandb` is the reader of
W&B's folders.
"""
