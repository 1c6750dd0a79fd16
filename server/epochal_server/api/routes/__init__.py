"""Each route checks its input, opens one transaction and calls a lower layer."""

from importlib import import_module

_MODULES = (
    *(
        "ingest",
        "jobs",
        "runs",
        "sweeps",
        "attempts",
        "scalars",
        "histograms",
        "media",
        "outputs",
        "checkpoints",
        "downloads",
    ),
    *("blobs", "projects", "trash", "usage", "workers", "auth", "signin", "alerts", "tables"),
    *("logins", "people"),
    *("artifacts", "aliases", "lineage", "audit", "secrets"),
)
ROUTERS = [import_module(f"{__name__}.{name}").router for name in _MODULES]
