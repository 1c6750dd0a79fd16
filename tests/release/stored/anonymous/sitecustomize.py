"""Keeps the recording machine out of a release's stored data. Every process of the recording loads this."""

import socket

from epochal._tracking import environment
from epochal.protocol.runs import Environment

socket.gethostname = lambda: "gpu-1"
environment.describe = lambda *_, **__: Environment(
    host="gpu-1",
    platform="Linux",
    python="3",
    command=["python", "train.py"],
    directory="/code",
    packages={"torch": "2"},
    git={"commit": "c0ffee" * 6 + "c0de", "branch": "main", "diff": "+lr = 0.01\n"},
)
