"""The parts of a release's record. Each module has `describe()`, which gives JSON, and `breaks(old, new)`."""

from tests.release.public import cli, configs, migrations, names, python, rest

PARTS = {"rest": rest, "python": python, "cli": cli, "configs": configs, "names": names, "migrations": migrations}
