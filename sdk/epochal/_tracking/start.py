"""Opening a run."""

import re
import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter

from epochal import _config, _home, _lineage, _settings
from epochal._durations import Duration, interval
from epochal._errors import ConflictError, EpochalError, NotFoundError, UnreachableError, UsageError, checking_arguments
from epochal._job import JobFolder
from epochal._notices import Notices, warn
from epochal._overriding import Overrides
from epochal._policy import PolicyLike
from epochal._retrying import retrying
from epochal._spool import parts, sync
from epochal._spool import spool as spools
from epochal._spool.client import SpoolClient
from epochal._spool.records import Kind
from epochal._spool.sender import Sender
from epochal._spool.spool import Meta, Spool
from epochal._threads import start_thread
from epochal._tracking import loaders, process, restoring
from epochal._tracking.configuring import Configuration, for_the_record
from epochal._tracking.ranks import link, world
from epochal._tracking.ranks.member import Member
from epochal._tracking.ranks.rendezvous import Rendezvous
from epochal._tracking.run import Run
from epochal._tracking.writer import Writer
from epochal._transport import Transport, route
from epochal.protocol.base import Identifier
from epochal.protocol.policy import EffectivePolicy, merge_policies
from epochal.protocol.runs import ReportAttempt, Resume, Settings, StartedRun, StartRun
from epochal.protocol.secrets import MASK

_FIRST_TRY_SECONDS = 5
_without_overrides: set[str] = set()
"""Runs that this process has opened before."""


def init(
    project: str | None = None,
    name: str | None = None,
    id: str | None = None,
    resume: Resume = "never",
    config: object = None,
    tags: Sequence[str] | None = None,
    group: str | None = None,
    policy: PolicyLike | None = None,
    strict: bool = False,
    *,
    save_every: Duration | None = None,
    distributed: bool = True,
    rank: int | None = None,
    world_size: int | None = None,
    mode: _settings.Mode = "online",
    concurrent: bool = False,
) -> Run:
    """Start a run, or go on with one. An unreachable server gives a warning, and the run is spooled until it is back.

    A second call finishes the first run, unless another thread is still at work on that one. Inside a job this joins
    the job's run, whatever `project`, `id` and `resume` say.

    Args:
        project: By default `"default"`. Its first run makes it.
        name: A label, by default the id.
        id: Letters, digits, `-` and `_`. By default it is random.
        resume: With `"never"` the id must be new, with `"must"` it must exist, and `"allow"` takes either.
        config: A dict, `argparse.Namespace`, dataclass or OmegaConf config. A job's or a fork's config overrides it
            key by key, in `run.config` and in the passed object.
        tags: Labels to filter by.
        group: A label that related runs share.
        policy: Which checkpoints to keep, as a `Policy` or a dict of its fields. By default all are kept.
        strict: Whether a bad logged value raises instead of being dropped.
        save_every: How long after the last save `run.should_save` turns true: seconds, a `timedelta`, or a time such as
            `"10m"` or `"2h"`. By default, time alone never does that.
        distributed: Whether the ranks of `torchrun` share the run. Pass False to call this on rank 0 alone.
        rank: In place of the variable `RANK`, for a launcher that does not set it.
        world_size: In place of `WORLD_SIZE`.
        mode: As `EPOCHAL_MODE`. Of the two, the one that records less holds.
        concurrent: Leave this process's earlier runs open. A job has only one run.

    Raises:
        AuthError: The token is missing or wrong.
        ConflictError: The id exists and `resume` is `"never"`, or it belongs to another project.
        NotFoundError: The id is unknown and `resume` is `"must"`.
        RankError: Rank 0 cannot be found.
        SpoolError: The spool cannot be made.
        UnreachableError: The id may be a fork's, whose config only the server knows, and the server stays away.
        UsageError: An argument or a variable is wrong.
    """
    mode, every = _mode(mode), interval(save_every, "save_every")
    here = world.take(rank, world_size) if distributed else None
    labels = {"name": name, "tags": tags, "group": group, "policy": policy}
    identity = {"project": "default" if project is None else project, "id": id, "resume": resume}
    job = JobFolder.of_this_process()
    if concurrent and (job or here):
        raise UsageError("A job, or a launcher's ranks, can have only one run at a time. Finish the earlier one first.")
    open_run = partial(_open, mode, identity, labels, config, strict, concurrent)
    if job and job.node() and not here and mode != "disabled" and not world.is_one_of_several(rank, world_size):
        run = _stand_by(job, config)
    elif not here:
        run = open_run(0)
    elif mode == "disabled":
        run = open_run(here.rank)
        run._due.has_clock = False  # These ranks never meet, so they could not agree on the time.
    elif here.rank:
        _finish_earlier()
        if not job and mode == "online" and (left := parts.left_in(_home.home())):
            start_thread("parts", partial(_deliver_parts, left))
        run = _follow(Member(here), config)
    else:
        try:
            run = open_run(0)
            run._lead(here)
        except BaseException as error:  # The ranks that wait for this call fail alike.
            Rendezvous(here).post_ending(range(1, here.size), {"error": link.pack_error(error, 0)})
            raise
    run.save_every = every
    for noted in _lineage.take_waiting():
        run._note_use(noted)
    return run


def _deliver_parts(folders: list[Path]) -> None:
    """Rank 0's `init` may be waiting for what a killed launch left on this host."""
    with suppress(EpochalError), closing(Transport()) as transport:
        parts.deliver_left(folders, transport)


def _follow(member: Member, config: object) -> Run:
    welcome = member.welcome
    configuration = Configuration(config, Overrides(**welcome["overrides"]), welcome["config"])
    # Rank 0's values hold for all, except for the secrets, which it has masked.
    configuration.live.update({k: v for k, v in welcome["config"].items() if MASK not in repr(v)})
    meta = Meta(url=welcome["url"], run=welcome["id"], attempt=welcome["attempt"])
    return Run(meta, configuration, strict=False, rank=member.rank)._follow(member)


def _stand_by(job: JobFolder, config: object) -> Run:
    """Every node runs the same command, and only one may write the run."""
    _finish_earlier()
    started, node = job.run(), job.node() or 0
    warn(f"This process on node {node} has no RANK, so it records nothing. Node 0 writes the run.")
    meta = Meta(url=_settings.Settings().url, run=started.id, attempt=started.attempt)
    return Run(meta, _configuration(config, started), strict=False, rank=node)._stand_by(job)


def _finish_earlier() -> None:
    for writer in process.writers():
        if isinstance(writer, Run) and (JobFolder.of_this_process() or not writer._origin.is_busy_elsewhere()):
            writer._end_implicitly(writer._origin.in_flight())


def _open(
    mode: str,
    identity: dict[str, Any],
    labels: dict[str, Any],
    config: object,
    strict: bool,
    concurrent: bool,
    rank: int,
) -> Run:
    job, id, resume = JobFolder.of_this_process(), identity["id"], identity["resume"]
    fields = {key: _config.unwrapped(value) for key, value in labels.items() if value is not None}
    fields["config"] = for_the_record(_config.to_json(config))
    with checking_arguments():
        settings = Settings.model_validate(fields)
        if not job:
            if id is None and resume == "must":
                raise UsageError('resume="must" needs the id of the run to resume.')
            request = StartRun.model_validate(fields | identity | {"id": secrets.token_hex(6) if id is None else id})

    if not concurrent:
        _finish_earlier()
    if mode == "disabled":
        started = job.run() if job else None
        run_id, project = (started.id, started.project) if started else (str(request.id), request.project)
        meta = Meta(url=None, run=run_id, project=project, attempt=started.attempt if started else None)
        return Run(meta, _configuration(config, started), strict, rank=rank)
    if job:
        return _join(job, settings, config, strict)
    start = _start if mode == "online" else _start_offline
    return start(request, config, strict, is_new=id is None or resume == "never")


def attach(run_id: str, *, strict: bool = False) -> Writer:
    """Write to a run from the side, as an evaluator does. It changes no status, and its points are never rewound.

    Args:
        run_id: The run. A value scores its newest checkpoint at the same step.
        strict: As in `init`.

    Raises:
        AuthError: The token is missing or wrong.
        NotFoundError: The server has no such run.
    """
    mode, meta = _mode(), Meta(url=None, run=str(run_id))
    with checking_arguments():
        TypeAdapter(Identifier).validate_python(run_id)
    if mode == "disabled":
        return Writer(meta, strict)
    if mode == "online":
        with closing(Transport()) as transport, suppress(UnreachableError):
            meta.url = transport.url
            # A job's token reads the run itself all over its project, and the policy only where it may write.
            transport.call("GET", route("runs", run_id, "policy"), timeout=_FIRST_TRY_SECONDS)
    return Writer(meta, strict)._record_beside(meta)


def _mode(asked: _settings.Mode = "online") -> _settings.Mode:
    modes = get_args(_settings.Mode)
    if asked not in modes:
        raise UsageError(f"mode is {asked!r}. Use one of: {', '.join(modes)}.")
    return "disabled" if loaders.is_data_loader() else max(asked, _settings.Settings().mode, key=modes.index)


def _spool_for(request: StartRun, url: str | None) -> Spool:
    assert request.id is not None
    start = request.model_dump_json(exclude_unset=True)
    meta = Meta(url=url, run=request.id, project=request.project, start=start, ends_attempt=True)
    return Spool.create(_home.home(), meta)


def _start(request: StartRun, config: object, strict: bool, is_new: bool) -> Run:
    transport = Transport()
    spool = _spool_for(request, transport.url)
    client = SpoolClient(spool, transport, Notices())

    def send_earlier(note_progress: Callable[[], None] = lambda: None) -> None:
        if not is_new:
            sync.deliver_earlier(_home.home(), spool, transport, note_progress)

    def start() -> None:
        send_earlier()
        client.start(timeout=_FIRST_TRY_SECONDS)

    try:
        outage = _reach(start, spool.meta.run, is_new)
    except BaseException:
        spool.remove()
        raise
    sender = Sender(client, before_start=send_earlier, beats=True)
    if outage:
        sender.warn_of_outage(outage)
    else:
        print(f"epochal: Run {spool.meta.run} is at {transport.url}/runs/{spool.meta.run}", file=sys.stderr)
    started = None if outage else client.started
    is_new = _is_first_start(started) if started else is_new
    if not (started and started.overrides):
        _without_overrides.add(spool.meta.run)
    try:
        configuration = _configuration(config, started)
    except UsageError as error:
        Run(spool.meta, _configuration(None, None), strict)._record(spool, sender)._end(error)
        raise
    return Run(spool.meta, configuration, strict, _policy(request))._record(spool, sender, is_new)


def _reach(start: Callable[[], None], run_id: str, is_new: bool) -> UnreachableError | None:
    """Returns an outage that the run can start in. Only the server knows what a fork, which it names, has changed."""
    try:
        retrying(start, timeout=1)
    except UnreachableError as outage:
        if is_new or run_id in _without_overrides or not re.fullmatch(r"[0-9a-f]{12}", run_id):
            return outage
        warn(f"{outage} Waiting for it, to learn the settings of run {run_id}.")
        try:
            retrying(start, restoring.default_timeout())
        except UnreachableError as error:
            raise UnreachableError(
                f"Cannot tell whether run {run_id} is a fork with its own settings. {error}"
            ) from None
    return None


def _start_offline(request: StartRun, config: object, strict: bool, is_new: bool) -> Run:
    assert request.id is not None
    metas = [spools.read_meta(folder) for folder in spools.folders(_home.home(), request.id)]
    known = [meta.project for meta in metas if meta.start]
    if known and known[0] != request.project:
        raise ConflictError(f"Run {request.id} belongs to the project {known[0]!r}. Choose another id.")
    if known and request.resume == "never":
        raise ConflictError(f'Run {request.id} already exists in the spool. Pass resume="allow" to continue it.')
    if not known and request.resume == "must":
        raise NotFoundError(f"This machine has nothing spooled of run {request.id}, so it cannot resume it offline.")
    request.created = datetime.now(timezone.utc)
    configuration, spool = _configuration(config, None), _spool_for(request, None)
    return Run(spool.meta, configuration, strict, _policy(request))._record(spool, None, is_new)


def _join(job: JobFolder, settings: Settings, config: object, strict: bool) -> Run:
    started = job.run()
    effective, transport = _configuration(config, started), Transport()
    meta = Meta(
        url=transport.url, run=started.id, project=started.project, attempt=started.attempt, node=job.node() or 0
    )
    spool = Spool.create(job.path, meta)
    spool.append(Kind.REPORT, ReportAttempt(settings=settings))
    # An earlier command of the same job may have saved, so only the first to join can know that nothing has.
    is_new = _is_first_start(started) and job.claim_first_join()
    run = Run(meta, effective, strict, _union(started.policy, _policy(settings)))
    return run._record(spool, Sender(SpoolClient(spool, transport, Notices())), is_new)


def _is_first_start(started: StartedRun) -> bool:
    return started.attempt == 1 and started.forked_from is None


def _policy(settings: Settings) -> EffectivePolicy | None:
    return merge_policies(settings.policy.layer() if settings.policy else None)


def _union(*given: EffectivePolicy | None) -> EffectivePolicy | None:
    """Keeps at least what the server's merging of them will."""
    policies = [policy for policy in given if policy and policy.last]
    if not policies or len({policy.every for policy in policies} - {None}) > 1:
        return None
    return EffectivePolicy(
        last=max(policy.last or 1 for policy in policies),
        best=[rule for policy in policies for rule in policy.best],
        every=next((policy.every for policy in policies if policy.every), None),
        unscored=max(policy.unscored for policy in policies),
    )


def _configuration(config: object, started: StartedRun | None) -> Configuration:
    if started is None:
        return Configuration(config, Overrides(), {})
    overrides = Overrides(started.overrides, started.spellings, (started.job and started.job.command) or [])
    return Configuration(config, overrides, started.config)
