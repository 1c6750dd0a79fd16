"""A writer's `log_artifact` and `use_artifact`: in a process that records, on another rank, offline and disabled."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from typing import NoReturn

from epochal import _blobs, _home
from epochal._artifacts import gathering, staging
from epochal._artifacts.artifact import Artifact, LocalArtifact, find, parse
from epochal._artifacts.gathering import Locate
from epochal._artifacts.logged import Intake, LoggedArtifact
from epochal._errors import ConflictError, NotFoundError, UnreachableError, UsageError
from epochal._job import JobFolder
from epochal._notices import warn
from epochal._retrying import retrying
from epochal._settings import Settings
from epochal._spool.spool import Meta
from epochal._spool.staging import Staged
from epochal._threads import Pool
from epochal._tracking import restoring
from epochal._tracking.output import Output, SpoolOutput
from epochal._transport import Transport, route
from epochal.protocol import artifacts as wire

_POLL_SECONDS = 0.25
_SPOOL_SECONDS = 1


class Artifacts:
    def __init__(self, meta: Meta, is_side_writer: bool) -> None:
        self._meta, self._is_side_writer = meta, is_side_writer
        self._intake: Intake | None = None
        self._logged: dict[str, dict[str, LoggedArtifact]] = {}
        """By name, the newest that this process has logged under `latest` and under each alias."""
        self._left_to_rank_0: Counter[str] = Counter()
        self._seen: dict[wire.Reference, int | None] = {}
        """What each reference named when this process first used it."""

    @cached_property
    def _transport(self) -> Transport:
        """Unlike the sender's, it outlasts the run."""
        return Transport(self._meta.url, patience=restoring.default_timeout())

    def log(self, output: Output, name: str, path: object, *described: object) -> LoggedArtifact:
        try:
            details = gathering.details(name, *described)
            if isinstance(output, SpoolOutput):
                if not self._intake or self._intake.spool is not output.spool:
                    self._intake = Intake(output.spool, output.sender)
                wait: Callable[[float], Artifact] = partial(
                    self._await_own, self._intake, self._intake.add(details, path)
                )
            elif self._meta.url:
                self._left_to_rank_0[name] += 1
                wait = partial(self._await_rank_0, output, name)
            else:
                wait = partial(self._in_place, details, path)
        except (OSError, ValueError) as error:
            why = str(error).rstrip(".")
            output.points.drop(what := f"the artifact {name!r}"[:200], why)
            return LoggedArtifact(name, partial(_refuse, f"Cannot log {what}: {why}."))
        logged = LoggedArtifact(name, wait)
        self._logged.setdefault(name, {}).update(dict.fromkeys(["latest", *details.aliases], logged))
        self._seen = {ref: number for ref, number in self._seen.items() if ref.name != name}
        return logged

    def _await_own(self, intake: Intake, staged: Staged, timeout: float) -> Artifact:
        if intake.sender:
            return Artifact(self._transport, intake.wait(staged, timeout))
        if not staged.is_declared:
            raise UsageError("`epochal sync` has sent this artifact. Fetch it with epochal.Client().artifact.")
        waiting = staging.Waiting(staged)
        return self._local(waiting.request, waiting.contents, waiting.locate)

    def _await_rank_0(self, output: Output, name: str, timeout: float) -> Artifact:
        return Artifact(self._transport, self._ask(output, name, wire.Reference(None, name, "latest")).version)

    def _in_place(self, details: wire.ArtifactDetails, path: object, timeout: float) -> Artifact:
        with closing(Pool("artifact", _blobs.PARALLEL)) as pool:
            contents = gathering.gather(path, pool)
        return self._local(details, contents, contents.at_source)

    def _local(self, details: wire.ArtifactDetails, contents: gathering.Contents, locate: Locate) -> Artifact:
        return LocalArtifact(details, contents, locate, self._meta.project or "default", self._meta.run)

    def use(self, output: Output, ref: str, type: str | None) -> Artifact:
        named = parse(ref)
        own = self._logged.get(named.name, {}) if named.project in (None, self._meta.project) else {}
        if self._meta.url:
            if own and isinstance(output, SpoolOutput):
                own["latest"].wait()
            artifact = Artifact(self._transport, self._choose(output, ref, named), ref)
        elif named.selector in own:
            artifact = own[named.selector].wait()
        elif isinstance(output, SpoolOutput) or Settings().mode == "offline":
            raise UsageError(
                f"Run {self._meta.run} is offline, so it can use only what this process has logged, and not {ref!r}."
                " Fetch it beforehand with `epochal artifact get`, or with epochal.Client().artifact."
            )
        elif self._meta.attempt:  # A job's process that records nothing must get the version that the others do.
            artifact = Artifact(self._transport, self._choose(output, ref, named), ref)
        else:  # A run that records nothing needs its data all the same.
            artifact = find(self._transport, self._meta.project or "default", ref)
        if type is not None and artifact.type not in (None, type):
            raise UsageError(f"The artifact {artifact.name!r} has the type {artifact.type!r}, not {type!r}.")
        return artifact

    def _choose(self, output: Output, ref: str, named: wire.Reference) -> wire.ArtifactVersion:
        """The run's own choice, unless the reference has moved while this process was running."""
        used = self._ask(output, ref, named, follow=self._is_side_writer)
        is_first = named not in self._seen
        if self._seen.setdefault(named, used.current) != used.current != used.version.version:
            self._seen[named] = -1  # Having followed it once, it never goes back.
            return self._ask(output, ref, named, follow=True).version
        if is_first and used.current not in (None, used.version.version) and named.name not in self._logged:
            warn(f"This run goes on with {named.name}:v{used.version.version}, though {ref} is v{used.current} by now.")
        return used.version

    def _ask(self, output: Output, ref: str, named: wire.Reference, follow: bool = False) -> wire.UsedArtifact:
        meta = self._meta
        logged = 0 if named.project else self._left_to_rank_0[named.name]

        def ask() -> wire.UsedArtifact:
            if isinstance(output, SpoolOutput) and output.sender and output.sender.client.needs_start:
                raise output.sender.refusal or UnreachableError(
                    f"Cannot use {ref} before the server knows of the run. {output.sender.error or ''}".strip()
                )
            request = wire.UseArtifact(ref=ref, follow=follow, attempt=meta.attempt, logged=logged)
            try:
                reply = self._transport.call("POST", route("runs", meta.run, "artifacts", "use"), request, patience=0)
            except NotFoundError as error:
                if (error.field, error.code, meta.attempt) == ("id", "not_found", None):  # Rank 0 has yet to start it.
                    raise UnreachableError(str(error)) from None
                raise
            return wire.UsedArtifact.model_validate(reply)

        deadline = time.monotonic() + Settings().rank_timeout
        if not isinstance(output, SpoolOutput) and not named.project and wire.number_of(named.selector) is None:
            self._await_spools(named.name, deadline)
        while True:
            try:
                return retrying(ask, restoring.default_timeout())
            except ConflictError as error:
                if error.code != "logging" or time.monotonic() > deadline:
                    raise
            if isinstance(output, SpoolOutput):
                output.settle()  # A pool's worker may have ended before it had sent its own.
            time.sleep(_POLL_SECONDS)

    def _await_spools(self, name: str, deadline: float) -> None:
        """The server knows nothing of what rank 0 has logged during an outage, and would give the version before."""
        job = JobFolder.of_this_process()
        while staging.is_waiting(job.path if job else _home.home(), self._meta.run, self._meta.attempt, name):
            if time.monotonic() > deadline:
                raise UnreachableError(f"Run {self._meta.run} has logged {name!r}, but has not sent it yet.")
            time.sleep(_SPOOL_SECONDS)


def _refuse(message: str, timeout: float) -> NoReturn:
    raise UsageError(message)
