"""How a worker was asked to start."""

from pathlib import Path

from pydantic import BaseModel


class Options(BaseModel):
    folder: Path
    python: Path
    name: str
    queues: list[str]
    slots: int | None
    address: str | None
    devices: str | None
    check_gpus: bool
    sbatch: list[str] | None
    """None without Slurm."""
