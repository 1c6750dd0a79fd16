"""The entry point for scripts that manage runs."""

import os
import secrets as random_secrets
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, cast

from typing_extensions import Self

from epochal import _config
from epochal._artifacts import catalog, gathering
from epochal._artifacts.artifact import Artifact, find
from epochal._artifacts.inputs import InputArtifact, given_to_this_job
from epochal._client import comparing, job_requests, stored_secrets
from epochal._client.checkpoint import Checkpoint
from epochal._client.inputs import Input, of_this_job
from epochal._client.replies import (
    AliasMove,
    Comparison,
    MemberDetails,
    ModelDetails,
    SecretDetails,
    UsageDetails,
    UserDetails,
)
from epochal._client.run_handle import RunHandle
from epochal._client.series import frame_of_runs
from epochal._client.sweep_handle import SweepHandle
from epochal._errors import UsageError, checking_arguments
from epochal._job import JobFolder
from epochal._policy import PolicyLike
from epochal._transport import Transport, route
from epochal.protocol import checkpoints, limits
from epochal.protocol.auth import Role
from epochal.protocol.jobs import SubmitJob
from epochal.protocol.people import DisableUser, SetMember
from epochal.protocol.policy import Mode
from epochal.protocol.runs import OnNan
from epochal.protocol.sweeps import Method, StartSweep
from epochal.protocol.usage import Grouping


class Client:
    """Reads and manages the runs on a server, and submits jobs. A `with` block closes it.

    Args:
        url: The server. By default, `EPOCHAL_URL`, or the one last logged in to or started on this machine.
        token: By default, `EPOCHAL_TOKEN`, or the one stored for that server.
        patience: The seconds for which a request is retried while the server is unreachable: 10, or an hour in a job.

    Raises:
        ApiError: From any call, if the server refuses it. See `AuthError`, `NotFoundError` and `ConflictError`.
        UnreachableError: From any call, once the patience has run out.
        UsageError: From any call, if an argument is wrong.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float | None = None) -> None:
        if patience is None:
            patience = 3600 if JobFolder.of_this_process() else 10
        self._transport = Transport(url, token, patience)

    @property
    def url(self) -> str:
        """The server's address."""
        return self._transport.url

    @property
    def inputs(self) -> dict[str, Input]:
        """The same as `Run.inputs`, for a job that does not call `epochal.init`."""
        return of_this_job(self.url, self._transport.token)

    @property
    def input_artifacts(self) -> dict[str, InputArtifact]:
        """The same as `Run.input_artifacts`, for a job that does not call `epochal.init`."""
        return given_to_this_job(self.url, self._transport.token)

    def close(self) -> None:
        """Close the connections."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        recipe: str | None = None,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        code: str | os.PathLike[str] | None = None,
        project: str = "default",
        name: str | None = None,
        config: object = None,
        tags: Sequence[str] | None = None,
        group: str | None = None,
        policy: PolicyLike | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, str | None] | Sequence[str] | None = None,
        gpus: float = 0,
        nodes: int = 1,
        environment: str | os.PathLike[str] = "auto",
        queue: str = "default",
        priority: int = 0,
        retries: int = 0,
        timeout: float | None = None,
        grace: float = 60,
        preemptible: bool = False,
        stall: float | None = None,
        on_nan: OnNan = "continue",
        rollback_set: Mapping[str, Any] | None = None,
        rollbacks: int = 3,
        outputs: str | Sequence[str] | None = None,
        after: str | RunHandle | Sequence[str | RunHandle] | None = None,
        inputs: Mapping[str, str] | str | Sequence[str] | None = None,
        input: Mapping[str, str] | str | Sequence[str] | None = None,
    ) -> RunHandle:
        """Queue a job, which is a recipe or a command.

        Args:
            recipe: The name of a recipe that a worker has.
            command: A list such as `["python", "train.py"]`, in place of a recipe.
            code: A folder. The command runs in a snapshot of it.
            project: The run's project.
            name: The run's label.
            config: As in `epochal.init`. It overrides the script's own, key by key.
            tags: Labels to filter by.
            group: A label that related runs share.
            policy: Which checkpoints to keep.
            env: Variables for the job, which are visible on the run.
            secrets: Variables whose values only the worker is given. A name in a list, or with the value None, stands
                for your stored secret, or else the project's.
            gpus: How many GPUs it needs on each node, or a share of one, such as 0.25.
            nodes: How many hosts it runs on at once.
            environment: Its packages: `auto` for those that its code declares, `worker`, or a file in `code`.
            queue: A queue, or a worker's name to reach that host.
            priority: Higher goes first, then older. It stops only jobs that are preemptible.
            retries: Further attempts after a failure of its own code.
            timeout: The seconds that each attempt may take.
            grace: The seconds between being told to stop and being killed.
            preemptible: Whether it saves and yields to a job of higher priority, to go on later.
            stall: The seconds without progress after which it is restarted.
            on_nan: What follows a divergence: `continue`, `stop` or `rollback`.
            rollback_set: The settings that a rollback changes. A value such as `"*0.5"` is a factor.
            rollbacks: How often it may be rolled back.
            outputs: Globs for the files that are kept of those that it writes, or `"none"`. By default all are kept.
            after: Runs that must finish before it starts. It is cancelled if one does not.
            inputs: By path in its folder, the checkpoints or artifacts to put there:
                `{"model": "RUN:best", "data": "NAME:v3"}`, or `"model=@alias"`.
            input: The same as `inputs`, under the name of the flag.

        Returns:
            The `RunHandle` of the job's run.
        """
        fields = {
            "recipe": recipe, "command": command, "project": project, "name": name, "config": config, "tags": tags,
            "group": group, "policy": policy, "env": env, "secrets": secrets, "gpus": gpus, "nodes": nodes,
            "environment": environment, "queue": queue, "priority": priority, "retries": retries, "timeout": timeout,
            "grace": grace, "outputs": outputs, "after": after, "inputs": inputs, "input": input,
            "preemptible": preemptible, "stall": stall, "on_nan": on_nan, "rollback_set": rollback_set,
            "rollbacks": rollbacks,
        }  # fmt: skip
        request = job_requests.build(SubmitJob, fields)
        return RunHandle(self._transport, self._create("/jobs", request, code))

    def submit_sweep(
        self,
        recipe: str | None = None,
        *,
        metric: str,
        mode: Mode,
        method: Method,
        parameters: Mapping[str, Any],
        trials: int | None = None,
        parallel: int | None = None,
        seed: int | None = None,
        halving: Mapping[str, int] | None = None,
        command: Sequence[str | os.PathLike[str]] | None = None,
        code: str | os.PathLike[str] | None = None,
        project: str = "default",
        config: object = None,
        **job: Any,
    ) -> SweepHandle:
        """Start a sweep: jobs that differ in some keys of their config.

        Args:
            recipe: As in `submit`, and so are `command`, `code`, `project` and `config`.
            metric: What ranks the trials.
            mode: Whether `min` or `max` is best.
            method: `grid`, `random` or `tpe`.
            parameters: By config key, values or a range: `{"depth": [2, 4], "lr": {"log_uniform": [1e-4, 0.1]}}`.
            trials: How many to make. A grid has by default one for each combination.
            parallel: At most this many are queued or running. The default is 4.
            seed: Seeds the choice of parameters, and not the training.
            halving: Stops weak trials early. It has `min_step`, and may have `factor` and `max_step`.
            **job: The other keywords of `submit`, which hold for every trial.
        """
        ranges = {name: list(given) if isinstance(given, range) else given for name, given in parameters.items()}
        fields = {
            "recipe": recipe, "command": command, "project": project, "config": _config.to_json(config),
            "metric": metric, "mode": mode, "method": method, "parameters": _config.to_json(ranges),
            "trials": trials, "parallel": parallel, "seed": seed, "halving": halving, **job,
        }  # fmt: skip
        return self._submit_sweep(job_requests.build(StartSweep, fields), code)

    def _submit_sweep(self, request: StartSweep, code: str | os.PathLike[str] | None) -> SweepHandle:
        return SweepHandle(self._transport, self._create("/sweeps", request, code))

    def _create(self, path: str, request: SubmitJob, code: str | os.PathLike[str] | None) -> Any:
        job_requests.complete(self._transport, request, request.project, code)
        return self._transport.call("POST", path, request, key=random_secrets.token_hex(16))

    def set_secret(self, name: str, value: str, *, project: str | None = None) -> None:
        """Store a secret, or replace its value. Jobs that ask for it get that value from their next attempt on.

        Args:
            name: The variable that a job finds it in.
            value: Text of up to 64 KiB. It cannot be read back.
            project: Store it for all who may submit there, and not as your own. This is for the project's admins.
        """
        stored_secrets.put(self._transport, name, value, project)

    def secrets(self, project: str | None = None) -> list[SecretDetails]:
        """Return your stored secrets, or those of `project`, without their values."""
        return list(self._transport.items(stored_secrets.address(project)))

    def delete_secret(self, name: str, *, project: str | None = None) -> None:
        """Delete your stored secret `name`, or that of `project`. Jobs that need it wait until it is set again."""
        self._transport.call("DELETE", stored_secrets.address(project, name))

    def usage(
        self, since: datetime | timedelta | None = None, until: datetime | None = None, *, by: Grouping = "owner"
    ) -> UsageDetails:
        """Return the GPU-hours of a period, and how many were kept, redone, stalled or spent on set-up.

        Args:
            since: Its start, or how long ago that was. By default, all time counts. A time with no zone is local.
            until: Its end. By default, now.
            by: `owner`, `project` or `worker`.
        """
        period = {
            "since": datetime.now(timezone.utc) - since if isinstance(since, timedelta) else since,
            "until": until,
        }
        for name, moment in period.items():
            if not isinstance(moment, datetime | None):
                raise UsageError(f"{name} takes a datetime, not {moment!r}.")
        params = {name: moment.astimezone(timezone.utc).isoformat() for name, moment in period.items() if moment}
        return cast(UsageDetails, self._transport.call("GET", "/usage", params=params | {"by": by}))

    def sweep(self, id: str) -> SweepHandle:
        """Return the sweep that has this `id`, or raise `NotFoundError`."""
        return SweepHandle(self._transport, self._transport.call("GET", route("sweeps", id)))

    def sweeps(self, project: str | None = None) -> Iterator[SweepHandle]:
        """Yield the sweeps of `project`, or of all projects, the newest first."""
        for info in self._transport.items("/sweeps", {"project": project}):
            yield SweepHandle(self._transport, info)

    def run(self, id: str) -> RunHandle:
        """Return the run that has this `id`, or raise `NotFoundError`."""
        return RunHandle(self._transport, self._transport.call("GET", route("runs", id)))

    def find_run(self, word: str, project: str | None = None) -> RunHandle:
        """Find a run as the `epochal` command does.

        Args:
            word: Its id, its name, or the start of its id. A whole id wins.
            project: Only here does a name or a start count. By default they count in all projects.

        Raises:
            NotFoundError: No run fits.
            ConflictError: Several do. The message lists them.
        """
        return self.run(self._resolve(word, project=project))

    def _resolve(self, word: str, **how: object) -> str:
        return str(self._transport.call("GET", "/resolve", params={"run": word, **how})["id"])

    def compare(self, *runs: str | RunHandle) -> Comparison:
        """Return what differs between `runs`, which are ids or handles, and their metrics side by side."""
        ids = list(dict.fromkeys(run.id if isinstance(run, RunHandle) else run for run in runs))
        if len(ids) < 2:
            raise UsageError("A comparison needs two or more different runs.")
        return comparing.compare(self._transport, ids)

    def queue(self, project: str | None = None) -> Iterator[RunHandle]:
        """Yield the running jobs of `project`, or of all projects, and then the waiting ones in their order."""
        return (RunHandle(self._transport, info, live=False) for info in self._queue(project))

    def _queue(self, project: str | None) -> Iterator[Any]:
        seen = set()
        for status in ("running", "queued"):
            for info in self._transport.items("/jobs", {"status": status, "project": project}):
                if info["id"] not in seen:  # The queue moves between requests.
                    seen.add(info["id"])
                    yield info

    def runs(
        self, project: str | None = None, filter: str | None = None, sort: str | None = None
    ) -> Iterator[RunHandle]:
        """List runs.

        Args:
            project: By default, all projects.
            filter: Such as `config.lr < 0.01 and "baseline" in tags`.
            sort: Such as `-max("val/acc")`. By default the newest come first.

        Yields:
            The handles, which show the runs as they were listed.
        """
        for info in self._transport.items("/runs", {"project": project, "filter": filter, "sort": sort}):
            yield RunHandle(self._transport, info, live=False)

    def to_pandas(
        self, project: str, names: Sequence[str] | None = None, filter: str | None = None, *, long: bool = False
    ) -> Any:
        """Read the series of many runs into one DataFrame. Every point is there, and nothing is sampled.

        Args:
            project: The runs' project.
            names: The metrics. By default, all but the `system/` ones.
            filter: Only the runs that match it, as in `runs`.
            long: Give a row for each point, with its `run`, `name`, `step`, `time` and `value`.

        Returns:
            By default, a column for each series, indexed by `run`, which is the id, and `step`.

        Raises:
            NotFoundError: None of the runs has one of the series.
            UsageError: pandas is not installed.
        """
        listed = self._transport.items("/runs", {"project": project, "filter": filter, "limit": limits.RUNS_A_QUERY})
        return frame_of_runs(self._transport, listed, names, long)

    def checkpoint(
        self,
        project: str,
        selector: str = "best",
        *,
        metric: str | None = None,
        mode: Mode | None = None,
        filter: str | None = None,
    ) -> Checkpoint:
        """Find a checkpoint across a project's runs.

        Args:
            project: The project.
            selector: `best`, or an `@alias`.
            metric: What `best` ranks by.
            mode: Whether `min` or `max` is best.
            filter: Only the runs that match it count.

        Raises:
            NotFoundError: There is no such checkpoint.
        """
        address = route("projects", project, "checkpoints", selector)
        reply = self._transport.call("GET", address, params={"metric": metric, "mode": mode, "filter": filter})
        return Checkpoint(self._transport, checkpoints.Checkpoint.model_validate(reply))._asked_for_as(selector)

    def artifact(self, project: str, ref: str) -> Artifact:
        """Find a version of an artifact.

        Args:
            project: The project.
            ref: `NAME:latest` or just `NAME`, `NAME:v3` or `NAME:ALIAS`.

        Raises:
            NotFoundError: There is no such version.
        """
        return find(self._transport, project, ref)

    def artifacts(self, project: str, name: str | None = None) -> Iterator[Artifact]:
        """The latest version of each of a project's artifacts, or with `name` all its versions, the newest first."""
        return catalog.listed(self._transport, project, name)

    def log_artifact(
        self,
        project: str,
        name: str,
        path: str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]],
        *,
        type: str | None = None,
        description: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        aliases: Sequence[str] = (),
    ) -> Artifact:
        """As `Run.log_artifact`, without a run. It copies nothing, and returns the version once the server has it."""
        details = gathering.details(name, type, description, metadata, aliases)
        version = catalog.put(self._transport, project, details, path).version
        assert version is not None
        return Artifact(self._transport, version)

    def undelete_artifact(self, project: str, ref: str) -> Artifact:
        """Bring a version, named as `NAME:v3`, back from the trash."""
        self._transport.call("POST", f"{catalog.numbered(project, ref)}/undelete")
        return self.artifact(project, ref)

    def delete_run(self, id: str, *, purge: bool = False) -> None:
        """Move a run to the trash.

        Args:
            id: The run.
            purge: Delete it and its blobs for good instead.

        Raises:
            ConflictError: The run has not ended.
        """
        self._transport.call("DELETE", route("runs", id), params={"purge": purge})

    def undelete_run(self, id: str) -> RunHandle:
        """Bring the run that has this `id` back from the trash, and return it."""
        return RunHandle(self._transport, self._transport.call("POST", route("runs", id, "undelete")))

    def delete_project(self, project: str, *, purge: bool = False) -> None:
        """Like `delete_run`, for a `project` and all its runs."""
        self._transport.call("DELETE", route("projects", project), params={"purge": purge})

    def undelete_project(self, project: str) -> None:
        """Bring a `project` and its runs back from the trash."""
        self._transport.call("POST", route("projects", project, "undelete"))

    def members(self, project: str) -> list[MemberDetails]:
        """Return the members of `project`, and after them whoever has a role in every project."""
        return list(self._transport.items(route("projects", project, "members")))

    def add_member(self, project: str, user: str, role: Role = "member") -> MemberDetails:
        """Add a `user` to a `project`, or change their `role` in it. This is for the project's admins."""
        with checking_arguments():
            request = SetMember(role=role)
        return cast(MemberDetails, self._transport.call("PUT", route("projects", project, "members", user), request))

    def remove_member(self, project: str, user: str) -> None:
        """Take a `user` out of a `project`. Their runs stay in it."""
        self._transport.call("DELETE", route("projects", project, "members", user))

    def users(self) -> list[UserDetails]:
        """Return every account. This is for the server's admins."""
        return list(self._transport.items("/users"))

    def disable_user(self, user: str, *, stop_jobs: bool = False) -> None:
        """End a user's sessions, tokens, invitations and own webhooks at once.

        Args:
            user: Their name.
            stop_jobs: Also cancel their jobs and sweeps, which otherwise go on.
        """
        self._transport.call("POST", route("users", user, "disable"), DisableUser(stop_jobs=stop_jobs))

    def enable_user(self, user: str) -> None:
        """Give a disabled `user` back their rights and roles. Their old tokens stay revoked."""
        self._transport.call("POST", route("users", user, "enable"))

    def models(self, project: str) -> list[ModelDetails]:
        """Return every alias that `project` has had, of checkpoints and of artifacts, with what it names now."""
        return list(self._transport.items(route("projects", project, "models")))

    def alias_history(self, project: str, name: str) -> list[AliasMove]:
        """Return the moves of the alias `name` in `project`, the oldest first. An artifact's is `ARTIFACT:ALIAS`."""
        return list(self._transport.items(route("projects", project, "aliases", name.removeprefix("@"), "moves")))

    def protect_alias(self, project: str, name: str, protected: bool = True) -> None:
        """Let only admins move or remove an alias. This needs an admin's token.

        Args:
            project: The project.
            name: The alias. An artifact's is `ARTIFACT:ALIAS`.
            protected: Pass False to undo it.
        """
        address = route("projects", project, "aliases", name.removeprefix("@"), "protection")
        self._transport.call("PUT" if protected else "DELETE", address)

    def remove_alias(self, project: str, name: str) -> None:
        """Remove the alias `name` from `project`. The policy may then prune its checkpoint at once."""
        self._transport.call("DELETE", route("projects", project, "aliases", name.removeprefix("@")))
