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
from epochal.integrations.wandb._resuming import Note, Past
from epochal.integrations.wandb._run import Run

_DEFAULTS = Path("config-defaults.yaml")


def start(options: Options, config: Any, may_change: bool, extras: Mapping[str, Any]) -> Run:
    """`extras` are the arguments of `epochal.init` that W&B has no word for.

    No rank waits for another, since scripts call this on one rank as often as on all.
    """
    in_job, is_shared = epochal.Settings().job is not None, bool(extras.get("distributed"))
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
    is_silent = in_job and rank > 0
    if is_silent and options.mode != "disabled":
        _common.warn_once(f"Rank {rank} records nothing. A job is one run, and rank 0 writes it.")

    config = given(config)
    run = epochal.init(
        project=options.project,
        name=options.name,
        id=run_id,
        resume=resume,
        config=config,
        tags=[*options.tags, *([f"job_type:{options.job_type}"] if options.job_type else [])] or None,
        group=options.group,
        mode="disabled" if is_silent else options.mode,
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
    is_one_of_several = not is_shared and _common.world_size() > 1
    refusal = "Under a launcher, run.epochal needs wandb.init(distributed=True) on every rank."
    made = Run(run, replace(options), values, past, refusal if is_one_of_several else "")
    made._start()
    if resumes_itself and run.rank == 0:
        unfinished.write(run.id)
        run.before_finish(lambda is_well: unfinished.path.unlink(missing_ok=True) if is_well else None)
    if options.sync_tensorboard:
        from epochal.integrations.wandb import _tensorboard

        end = _tensorboard.follow(run)
        run.before_finish(lambda _: end())
    return made
