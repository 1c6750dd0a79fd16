"""The state that the stored checkpoints hold. Every release's data is loaded into this, so it must not change."""

import random

import numpy as np
import torch


def new_state():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1))
    return {
        "model": model,
        "optimizer": torch.optim.Adam(model.parameters(), lr=0.01),
        "average": torch.zeros(3, dtype=torch.bfloat16),
        "counts": np.zeros(2, np.int16),
        "sampler": np.random.default_rng(),
        "progress": {"epoch": 0, "best": None, "seen": set(), "shape": (), "note": "", "raw": b""},
    }


def train(state):
    loss = state["model"](torch.randn(8, 3)).square().mean()
    state["optimizer"].zero_grad()
    loss.backward()
    state["optimizer"].step()
    state["average"] += torch.rand(3)
    state["counts"] += state["sampler"].integers(9, size=2, dtype=np.int16)
    epoch = state["progress"]["epoch"] + 1
    state["progress"] = {"epoch": epoch, "best": np.inf, "seen": {epoch}, "shape": (3, 1), "note": "é", "raw": b"\0"}
    return loss.item()


def weights(state):
    return {name: tensor.tolist() for name, tensor in state["model"].state_dict().items()}


def values(state):
    """All of it as JSON, with the next draw of each generator. Take it straight after a save or a restore."""
    optimizer = state["optimizer"].state_dict()
    return {
        "model": weights(state),
        "moments": [{name: tensor.tolist() for name, tensor in one.items()} for one in optimizer["state"].values()],
        "settings": [[group["lr"], *group["betas"]] for group in optimizer["param_groups"]],
        "average": state["average"].tolist(),
        "counts": state["counts"].tolist(),
        "progress": repr(state["progress"]),
        "draws": [random.random(), np.random.random(), state["sampler"].random(), torch.randint(2**31, ()).item()],
    }
