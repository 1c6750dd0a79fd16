"""Opening a run as `wandb.init` does."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import epochal
from epochal.integrations import _common
from epochal.integrations.wandb._config import Config, given, parse_config
from epochal.integrations.wandb._labels import folder_of
from epochal.integrations.wandb._options import Options
from epochal.integrations.wandb._ranks import Claims, Share
from epochal.integrations.wandb._resuming import Note, Past
from epochal.integrations.wandb._run import Run

_DEFAULTS = Path("config-defaults.yaml")


def start(options: Options, config: Any, may_change: bool, extras: Mapping[str, Any]) -> Run:
    """`extras` are the arguments of `epochal.init` that W&B has no word for.

    No rank needs another, since scripts call this on one rank as often as on all.
    """
    job = epochal.Settings().job
    in_job, is_shared = job is not None, bool(extras.get("distributed"))
    rank = 0 if is_shared else _common.rank()
    suffix = f"-rank{rank}" if rank else ""
    unfinished = Note(options.root / f"epochal-resume{suffix}.json", "id")
    resumes_itself = options.resume == "auto" and not in_job and options.mode != "disabled"
    known = options.id or (unfinished.read() if resumes_itself else None)
    if options.resume == "must" and not known and not in_job:
        raise epochal.UsageError('resume="must" needs the id of the run to resume.')
    run_id = str(known or _common.new_id()).removesuffix(suffix) + suffix
    resume: Any = "never" if not known else options.resume if options.resume in ("never", "must") else "allow"
    if resume == "must" and run_id != known:  # The id is rank 0's, and this rank may have had another.
        resume = "allow"
    is_one_of_several = not is_shared and (rank > 0 or _common.world_size() > 1)
    claims = Claims(Path(job), rank) if job and is_one_of_several and options.mode != "disabled" else None
    is_beside = claims is not None and not claims.take_lead()

    config = given(config)
    run = epochal.init(
        project=options.project,
        name=options.name,
        id=run_id,
        resume=resume,
        config=config,
        tags=[*options.tags, *([f"job_type:{options.job_type}"] if options.job_type else [])] or None,
        group=options.group,
        mode="disabled" if is_beside else options.mode,
        concurrent=options.reinit == "create_new",
        **{"distributed": False, **extras},
    )
    if options.notes and not (in_job and run.attempt != 1):  # A restart must not undo what people have written since.
        run.update(notes=options.notes)
    values = Config(run, config, may_change)
    if _DEFAULTS.is_file():
        run.update_config({k: v for k, v in parse_config(_DEFAULTS).items() if k not in _common.fields(config)})
    has_folder = not in_job and options.mode != "disabled" and run.rank == 0
    past = Past(run, folder_of(run.id, options) if has_folder else None, may_exist=in_job or resume != "never")
    writer: Any = run
    if is_beside:
        writer = beside = epochal.attach(run.id)
        past.is_beside = True
        run.before_finish(lambda _: beside.finish())
    if claims:
        writer = Share(writer, claims)
    refusal = "Under a launcher, run.epochal needs wandb.init(distributed=True) on every rank."
    made = Run(run, writer, replace(options), values, past, refusal if is_one_of_several else "")
    made._start()
    if is_beside:
        beside.before_finish(lambda _: run.finish())  # Only a writer that records hears of the process's end.
    if resumes_itself and run.rank == 0:
        unfinished.write(run.id)
        run.before_finish(lambda is_well: unfinished.path.unlink(missing_ok=True) if is_well else None)
    if options.sync_tensorboard:
        from epochal.integrations.wandb import _tensorboard

        end = _tensorboard.follow(writer)
        run.before_finish(lambda _: end())
    return made
