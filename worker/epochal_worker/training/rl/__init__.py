"""Parts for reinforcement learning on Gymnasium's environments."""

from epochal_worker.training.rl.advantages import advantages
from epochal_worker.training.rl.environments import Environments, Outcome
from epochal_worker.training.rl.networks import Network
from epochal_worker.training.rl.playing import Agent, Played, play, record_clip, report_best
from epochal_worker.training.rl.tasks import Task

__all__ = [
    "Agent",
    "Environments",
    "Network",
    "Outcome",
    "Played",
    "Task",
    "advantages",
    "play",
    "record_clip",
    "report_best",
]
