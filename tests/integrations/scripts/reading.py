"""Downloads one artifact before a trainer's script has opened its run, and another after it has saved."""

import runpy
from pathlib import Path

from faults import SETTINGS

import epochal

epochal.Client().artifact(SETTINGS["project"], "train").download()
runpy.run_path(str(Path(__file__).with_name(SETTINGS["then"])), run_name="__main__")
epochal.Client().artifact(SETTINGS["project"], "held-out").download()
