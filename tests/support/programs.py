import os
import shutil

import pytest


def require_program(name, path=None):
    """The program's path. A missing one skips the test, or fails it in CI."""
    if found := shutil.which(name, path=path):
        return found
    if os.environ.get("CI") == "true":
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"{name} is not installed")
