"""Commands for checkpoints."""

from pathlib import Path
from typing import Annotated

from epochal import Checkpoint, NotFoundError, UsageError
from epochal._transport import route
from epochal.cli import connect, find_ids, find_run, listed, output
from epochal.cli.arguments import FilterOption, JsonFlag, RunArgument, SelectorArgument, argument, option, seconds
from epochal.protocol import checkpoints as wire
from epochal.protocol.policy import Mode


def checkpoints(
    run: RunArgument,
    pruned: Annotated[bool, option("--pruned", "List the pruned ones instead, and why each went.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List a run's checkpoints, and why each is kept."""
    found = listed(route("runs", *find_ids([run]), "checkpoints"), state="pruned" if pruned else "kept")
    empty = f"Run {run} has no {'pruned ' * pruned}checkpoints."
    output.print_list(found, wire.Checkpoint, output.checkpoint_table, as_json, empty)


def save(
    run: RunArgument,
    timeout: Annotated[str | None, option("--timeout TIME", "How long to wait, such as 90s or 5m.", "no limit")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Ask a running script for a checkpoint, wait until that is stored, and print it.

    The script must read `run.should_save`, as the recipes and the trainers' callbacks do. It goes on training.
    """
    limit, handle = seconds(timeout, "--timeout"), find_run(run)
    output.tell(f"Asking run {handle.id} for a checkpoint.")
    saved = handle.save(limit)._info
    if as_json:
        print(saved.model_dump_json(indent=2))
    else:
        output.console().print(output.checkpoint_table([saved]))


def download(
    run: Annotated[str | None, argument("RUN", "The run's name or id. Leave it out with --project.")] = None,
    selector: SelectorArgument = "best",
    directory: Annotated[Path | None, option("--output -o DIR", "The folder to download into.", "RUN-step-N")] = None,
    weights: Annotated[bool, option("--weights", "Download only the model's weights.")] = False,
    project: Annotated[str | None, option("--project -p NAME", "Choose among all of this project's runs.")] = None,
    metric: Annotated[str | None, option("--metric NAME", "The metric that `best` ranks by.", "the policy's")] = None,
    mode: Annotated[Mode | None, option("--mode min|max", "Which end of --metric is best.")] = None,
    filter: FilterOption = None,
) -> None:
    """Download a checkpoint and verify it. If the download is cut, run it again to go on.

    With `--project`, give an @alias in place of RUN, or nothing for the best checkpoint of the project's runs.
    That needs `--metric` and `--mode` only if their policies disagree.
    """
    if filter and not project:
        raise UsageError("--filter chooses among a project's runs. Add --project.")
    if project and (run is None or run == "best" or run.startswith("@")):
        checkpoint = connect().checkpoint(project, run or selector, metric=metric, mode=mode, filter=filter)
    elif project:
        raise UsageError(f"With --project, choose best or an @alias. If {run!r} is a run, leave --project out.")
    elif run:
        checkpoint = find_run(run).checkpoint(selector, metric=metric, mode=mode)
    else:
        raise UsageError("Name a run, or a project with --project.")
    folder = download_with_bar(checkpoint, directory or Path(f"{checkpoint.run}-step-{checkpoint.step}"), weights)
    print(f"Step {checkpoint.step} of run {checkpoint.run} is in {folder}, verified.")


def download_with_bar(checkpoint: Checkpoint, directory: Path, weights: bool = False) -> Path:
    total = sum(file["size"] for file in checkpoint.files if file["weights"] or not weights)
    with output.transfer_bar() as bar:
        task = bar.add_task("Downloading", total=total)
        return checkpoint.download(directory, weights=weights, progress=lambda size: bar.advance(task, size))


def pin(
    run: RunArgument,
    selector: SelectorArgument = "best",
    undo: Annotated[bool, option("--undo", "Unpin it, so that the policy decides again.")] = False,
) -> None:
    """Keep a checkpoint whatever the policy says."""
    checkpoint = find_run(run, strict=undo).checkpoint(selector)
    checkpoint.unpin() if undo else checkpoint.pin()
    output.console().print(output.checkpoint_table([checkpoint._info]))


def unprune(
    run: RunArgument,
    which: Annotated[str | None, argument("[step:N | ID]", "Bring back only this one.", "all")] = None,
) -> None:
    """Bring back, pinned, the checkpoints that a change of policy, pin or alias pruned in the last day."""
    pruned = [c for c in find_run(run).checkpoints(pruned=True) if which in (None, c.id, f"step:{c.step}")]
    restorable = [checkpoint for checkpoint in pruned if checkpoint._info.restorable_until]
    if not restorable:
        raise NotFoundError(
            f"Run {run} has no such checkpoint that can be brought back. `epochal checkpoints {run} --pruned` says"
            " which can."
        )
    for checkpoint in restorable:
        checkpoint.pin()
    output.console().print(output.checkpoint_table([checkpoint._info for checkpoint in restorable]))
