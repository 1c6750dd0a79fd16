"""A run on the server, as seen from outside, and the calls that change it or wait for it."""

import math
import os
import secrets as random_secrets
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from typing_extensions import Self

from epochal import _config
from epochal._client import asking, job_requests, sources
from epochal._client.checkpoint import Checkpoint, selector_of
from epochal._client.replies import (
    RunStacks,
)
from epochal._client.run_reader import RunReader
from epochal._errors import UnreachableError, UsageError, WaitTimeoutError, checking_arguments
from epochal._policy import PolicyLike
from epochal._retrying import retrying
from epochal.protocol import checkpoints
from epochal.protocol import runs as wire
from epochal.protocol.base import suggest
from epochal.protocol.jobs import JobChanges, RerunJob, UpdateRun
from epochal.protocol.policy import Policy


class RunHandle(RunReader):
    """A run on the server. Its calls raise as those of `Client` do.

    Reading what can change asks the server, except in a handle from `Client.runs`, which shows the run as listed.
    """

    def __repr__(self) -> str:
        return f"<RunHandle {self.id} {self._info.name!r} in {self.project!r}>"

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the run has ended, well or badly, through any outage of the server.

        Args:
            timeout: The seconds to wait. By default there is no limit.

        Returns:
            This handle.

        Raises:
            WaitTimeoutError: The run had not ended in time.
        """

        def state() -> str | None:
            info = self._request("GET", patience=0)._info
            return None if info.status in wire.ENDED else f"is still {info.status}. {info.waiting or ''}"

        wait_for_end(f"run {self.id}", state, timeout)
        return self

    def cancel(self) -> Self:
        """Tell the run to stop, or take it off its queue, and return this handle."""
        return self._request("POST", "cancel")

    def save(self, timeout: float | None = None) -> Checkpoint:
        """Ask the running script for a checkpoint, through its `should_save`, and return that once it is stored.

        Args:
            timeout: The seconds to wait. By default there is no limit.

        Raises:
            CheckpointError: The attempt ended before it saved.
            ConflictError: The run is not running, or its script has not read `should_save`.
            WaitTimeoutError: No checkpoint came in time. The request still stands.
        """
        request = asking.ask_to_save(self._transport, self.id)
        return Checkpoint(self._transport, asking.await_checkpoint(self._transport, self.id, request, timeout))

    def stacks(self, timeout: float = 30) -> RunStacks:
        """Ask a running run where each of its ranks is. It goes on meanwhile.

        Args:
            timeout: The seconds to wait for all nodes. Those that have not answered by then are `missing`.

        Raises:
            ConflictError: The run is not running.
            WaitTimeoutError: No node has answered.
        """
        deadline = time.monotonic() + timeout
        reply = asked = self._transport.call("POST", self._address("stacks"))
        while reply["missing"] and time.monotonic() < deadline:
            time.sleep(0.25)
            reply = self._transport.call("GET", self._address("stacks"))
        if reply["request"] < asked["request"] or (reply["missing"] and not reply["stacks"]):
            raise WaitTimeoutError(
                f"Run {self.id} has not given its stacks. It may be setting up, have just ended, or be cut off."
            )
        return cast(RunStacks, reply)

    def resume(self, *, code: str | os.PathLike[str] | None = None, **job: Any) -> Self:
        """Queue an ended job again, and return this handle. The job goes on from its newest checkpoint.

        Args:
            code: A folder. The job goes on in a new snapshot of it.
            **job: What to change, as in `rerun`, from `env` on in `Client.submit`.

        Raises:
            UsageError: The run is not a job.
        """
        if self._info.job is None:
            raise UsageError(
                f"Run {self.id} is not a job, so no worker can start it. Run its script again with"
                f' epochal.init(project={self.project!r}, id={self.id!r}, resume="must").'
            )
        request = job_requests.build(JobChanges, job)
        self._check_unset(request)
        job_requests.complete(self._transport, request, self.project, code)
        return self._request("POST", "resume", body=request, key=random_secrets.token_hex(16))

    def rerun(self, *, config: object = None, code: str | os.PathLike[str] | None = None, **job: Any) -> "RunHandle":
        """Queue a new job with this one's code, packages, secrets and settings. It starts from the beginning.

        Args:
            config: What to change in the config, key by key.
            code: A folder, to run a new snapshot of it instead.
            **job: What else to change, by the keywords of `Client.submit`. `policy`, `env`, `secrets` and `inputs`
                change key by key, and `unset` lists the variables, secrets and inputs to remove.

        Raises:
            ConflictError: The run is not a job.
            AuthError: It is someone else's, and uses secrets of theirs that are neither replaced nor unset.
        """
        request = job_requests.build(RerunJob, {"config": config, **job})
        self._check_unset(request)
        job_requests.complete(self._transport, request, self.project, code if self._info.job else None)
        reply = self._transport.call("POST", self._address("rerun"), request, key=random_secrets.token_hex(16))
        return RunHandle(self._transport, reply)

    def update(self, **changes: Any) -> Self:
        """Change any run's labels or a queued job's settings, and return this handle.

        Args:
            **changes: `name`, `group`, `tags`, `add_tags`, `remove_tags` and `notes`, and for a queued job those
                of `resume`, such as `priority`, `queue` and `gpus`.

        Raises:
            ConflictError: The job is no longer queued, or Slurm has it. Nothing was changed.
        """
        code = changes.pop("code", None)
        request = job_requests.build(UpdateRun, changes)
        self._check_unset(request)
        job_requests.complete(self._transport, request, self.project, code)
        return self._request("PATCH", body=request)

    def _check_unset(self, request: JobChanges) -> None:
        """The server cannot refuse a misspelt name, which looks like the repeat of a request."""
        if request.unset and (job := self._request("GET")._info.job):
            known = {*job.env, *job.secrets, *job.inputs}
            for name in (name for name in request.unset if name not in known):
                raise UsageError(f"Run {self.id} has no variable, secret or input {name!r}. {suggest(name, known)}")

    def download_code(self, directory: str | os.PathLike[str], *, attempt: int | None = None) -> Path:
        """Write a job's code, or else a script's commit and diff as `commit.txt` and `changes.patch`.

        Args:
            directory: Where to write it.
            attempt: The code that this attempt ran. By default it is the newest.

        Returns:
            The directory.

        Raises:
            NotFoundError: The run has no code on record.
            UsageError: It would overwrite something. Nothing was written.
        """
        sources.download(self._transport, self.id, attempt, Path(directory))
        return Path(directory)

    def fork(
        self,
        checkpoint: str | int | Checkpoint = "latest",
        *,
        name: str | None = None,
        config: object = None,
        parts: Sequence[str] | None = None,
        secrets: Mapping[str, str | None] | Sequence[str] | None = None,
    ) -> "RunHandle":
        """Make a new run that starts from a checkpoint, with the history up to there.

        Args:
            checkpoint: A step, a `Checkpoint`, or a selector as in `checkpoint`.
            name: The new run's label.
            config: What to change in the config, key by key.
            parts: The only parts that the new run loads. The global random generators are then left alone.
            secrets: As in `Client.submit`. A fork of a colleague's job needs your own in place of theirs.
        """
        with checking_arguments():
            fields = {
                "checkpoint": selector_of(checkpoint),
                "name": name,
                "config": _config.to_json(config),
                "spellings": config.spellings if isinstance(config, _config.Typed) else {},
                "parts": _config.unwrapped(parts),
            }
            request = wire.ForkRun.model_validate(fields | ({"secrets": _config.unwrapped(secrets)} if secrets else {}))
        reply = self._transport.call("POST", self._address("fork"), request, key=random_secrets.token_hex(16))
        return RunHandle(self._transport, reply)

    def set_policy(self, policy: PolicyLike, *, dry_run: bool = False) -> list[Checkpoint]:
        """Override the project's, the script's and the job's policy key by key, in place of any earlier override.

        Args:
            policy: A `Policy`, or a dict of its fields.
            dry_run: Change nothing.

        Returns:
            The checkpoints that go, or would go.
        """
        with checking_arguments():
            request = Policy.model_validate(_config.unwrapped(policy))
        reply = self._transport.call("PUT", self._address("policy"), request, params={"dry_run": dry_run})
        return [Checkpoint(self._transport, info) for info in checkpoints.PolicyResult.model_validate(reply).pruned]

    def delete_outputs(self) -> None:
        """Delete the job's outputs for good. The run, its checkpoints and its logged files stay."""
        self._transport.call("DELETE", self._address("outputs"))

    def delete(self, *, purge: bool = False) -> None:
        """The same as `Client.delete_run`, for this run."""
        self._transport.call("DELETE", self._address(), params={"purge": purge})


def wait_for_end(what: str, state: Callable[[], str | None], timeout: float | None) -> None:
    """`state` asks the server, and says how it stands, or gives None once it has ended."""

    def check() -> None:
        if now := state():
            raise WaitTimeoutError(f"After {timeout} s, {what} {now}".strip())

    try:
        retrying(check, math.inf if timeout is None else timeout, on=(UnreachableError, WaitTimeoutError), longest=1)
    except UnreachableError as error:
        raise WaitTimeoutError(f"After {timeout} s, {what} may not have ended. {error}") from None
