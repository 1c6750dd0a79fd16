"""The variables that torch and its launchers read. A flag of torchrun wins over its `PET_` variable."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from epochal.protocol.nodes import Contact
from epochal.protocol.runs import Job
from epochal_worker.job import addresses


def is_standalone(command: Sequence[str]) -> bool:
    is_torchrun = any(PurePath(word).name in ("torchrun", "torch.distributed.run") for word in command)
    return is_torchrun and "--standalone" in command


def on_one_node(command: Sequence[str], gpus: float, reserve_port: Callable[[], int]) -> dict[str, str]:
    """Defaults. Scripts take MASTER_ADDR to mean that a launcher started them, so only a command that asks gets it."""
    variables = {"NNODES": "1", "NODE_RANK": "0"}
    if gpus > 1:
        variables["PET_NPROC_PER_NODE"] = str(int(gpus))
    text = " ".join(command)
    if re.search(r"\$\{?MASTER_(ADDR|PORT)", text):
        variables |= {"MASTER_ADDR": addresses.LOOPBACK, "MASTER_PORT": str(reserve_port())}
    elif PurePath(command[0]).name == "torchrun" and not re.search(r"--(nnodes|master[-_]addr)", text):
        variables["PET_MASTER_PORT"] = str(reserve_port())
    return variables


def on_several_nodes(node: int, contacts: Sequence[Contact], job: Job, others: Mapping[str, str]) -> dict[str, str]:
    """With `others`. The job's own win, except over those that say which node this is and where node 0 is."""
    chosen = job.env
    master, count = contacts[0].address, str(len(contacts))
    port = chosen.get("MASTER_PORT") or chosen.get("PET_MASTER_PORT") or str(contacts[0].port)
    defaults = {"PET_NNODES": count, "PET_NPROC_PER_NODE": str(max(1, int(job.gpus))), "PL_TRAINER_NUM_NODES": count}
    # Gloo and the c10d rendezvous would go by the host's name, which may resolve to loopback or not at all.
    # NCCL chooses well by itself, and prefers InfiniBand.
    interface = addresses.interface(contacts[node].address, contacts[node - 1].address)
    rendezvous = {
        "PET_NODE_RANK": str(node),
        "PET_MASTER_ADDR": f"[{master}]" if ":" in master else master,
        "PET_MASTER_PORT": port,
        "PET_LOCAL_ADDR": contacts[node].address,
        "PET_RDZV_CONF": chosen.get("PET_RDZV_CONF", f"is_host={int(node == 0)}"),
    }
    return {
        **({"GLOO_SOCKET_IFNAME": interface} if interface else {}),
        **others,
        **{name: chosen.get(name, value) for name, value in defaults.items()},
        **({} if chosen.get("PET_NNODES") == "1" else rendezvous),
        "NNODES": count,
        "NODE_RANK": str(node),
        "MASTER_ADDR": master,
        "MASTER_PORT": port,
    }
