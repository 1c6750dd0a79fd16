"""What git knows about a folder. Everything here gives None outside a checkout, or without git."""

import re
import subprocess
from pathlib import Path

from epochal.protocol import limits
from epochal.protocol.runs import Source

SECRET_FILES = (
    ".env", ".env.*", "*.pem", "*.key", "*.p12", "*.pfx", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", ".netrc",
    ".pypirc", ".git-credentials",
)  # fmt: skip
"""Files that hold keys. They are left out of code snapshots and of diffs."""


def git(folder: Path, *arguments: str) -> bytes | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


def source(folder: Path) -> Source | None:
    def text(*arguments: str) -> str:
        return (git(folder, *arguments) or b"").decode(errors="replace")

    commit = text("rev-parse", "HEAD").strip()
    if not commit:
        return None
    excluded = [f":(top,exclude,glob)**/{pattern}" for pattern in SECRET_FILES]
    diff = text("diff", "--no-color", "--no-ext-diff", "--no-textconv", "HEAD", "--", ":/", *excluded)
    if len(diff) > limits.DIFF_CHARS:
        diff = diff[: limits.DIFF_CHARS - 100] + "\n[The rest of the diff is left out.]\n"
    remote = re.sub(r"//[^/]*@", "//", text("remote", "get-url", "origin").strip())
    branch = text("branch", "--show-current").strip()
    return Source(commit=commit, branch=branch[:256] or None, remote=remote[:2048] or None, diff=diff)
