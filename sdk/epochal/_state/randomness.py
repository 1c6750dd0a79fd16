"""The global random generators, which are a part of the checkpoint for each rank."""

import base64
import random
from typing import Any

import numpy as np

from epochal import _cuda
from epochal._state import layout, modules
from epochal._state.parameters import Parameters
from epochal._state.splitting import Splitter

PREFIX = "epochal.random."


def get() -> dict[str, Any]:
    state = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}
    if torch := modules.loaded_torch():
        state["torch"] = torch.get_rng_state()
        if on_gpus := _cuda.get_generators():
            state["cuda"] = on_gpus
    return state


def put(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if "torch" in state:
        torch = modules.loaded_torch()
        torch.set_rng_state(torch.as_tensor(state["torch"], device="cpu"))
        if "cuda" in state:
            _cuda.set_generators(state["cuda"])


def pack() -> dict[str, Any]:
    """This process's state as JSON, for rank 0 to save: its tree and its whole file."""
    splitter = Splitter(PREFIX, Parameters({}))
    shape = splitter.split(get())
    arrays = {name: np.asarray(tensor) for name, tensor in splitter.tensors.items()}
    laid = layout.plan(
        {name: layout.Spec(layout.dtype_code(a) or "", a.itemsize, a.shape) for name, a in arrays.items()}
    )
    content = b"".join([laid.header, *(arrays[name].tobytes() for name in laid.places)])
    return {"tree": shape, "file": base64.b64encode(content).decode()}
