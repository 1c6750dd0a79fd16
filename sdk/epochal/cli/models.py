"""Commands for aliases and lineage."""

from typing import Annotated, Any

from rich.table import Table

from epochal import UsageError
from epochal._transport import route
from epochal.cli import connect, find_run, listed, output
from epochal.cli.arguments import JsonFlag, SelectorArgument, argument, option
from epochal.protocol import checkpoints as wire
from epochal.protocol.lineage import Code, Item, ItemLineage, LinkedRun, Model, RunLineage, Use

_Project = Annotated[str | None, option("--project -p NAME", "The project, unless a run says which.", "default")]
_FORMS = (
    "Write `epochal alias NAME RUN [SELECTOR]` or `epochal alias ARTIFACT:NAME VERSION`, or give NAME with one of"
    " --delete, --history, --protect and --unprotect."
)


def alias(
    name: Annotated[str | None, argument("[NAME]", "The alias, such as production. Leave it out to list them.")] = None,
    run: Annotated[str | None, argument("[RUN]", "The run whose checkpoint it points at.")] = None,
    selector: SelectorArgument = "best",
    project: _Project = None,
    delete: Annotated[bool, option("--delete", "Remove the alias.")] = False,
    history: Annotated[bool, option("--history", "List who pointed it where, and when.")] = False,
    protect: Annotated[bool, option("--protect", "Let only admins move or remove it.")] = False,
    unprotect: Annotated[bool, option("--unprotect", "Undo --protect.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Point an alias at a run's checkpoint or an artifact's version, or list, protect or remove aliases.

    For an artifact, write NAME as ARTIFACT:NAME, and give a version such as v3 or latest in place of RUN.
    """
    actions = sum((delete, history, protect, unprotect))
    if actions > 1 or (actions and not name) or (name and not run and not actions):
        raise UsageError(_FORMS)
    client = connect()
    if not name:
        project = project or "default"
        empty = f"Project {project} has no aliases. Set one with: epochal alias production RUN"
        output.print_list(listed(route("projects", project, "aliases")), wire.Alias, _alias_table, as_json, empty)
        return
    artifact, _, word = name.removeprefix("@").rpartition(":")
    name = f"{artifact}:{word}" if artifact else f"@{word}"
    if run and artifact and not (delete or history):
        version = client.artifact(project or "default", f"{artifact}:{run}")
        version.alias(word)
        print(f"{name} is now v{version.version}.")
    elif run and not (delete or history):
        checkpoint = find_run(run).checkpoint(selector)
        checkpoint.alias(word)
        project = checkpoint._info.project
        print(f"{name} is now step {checkpoint.step} of run {checkpoint.run}.")
    project = project or (find_run(run, strict=True).project if run and not artifact else "default")
    if delete:
        client.remove_alias(project, name)
        print(f"{name} is removed.")
    elif history:
        empty = f"Project {project} has never had the alias {name}."
        output.print_list(client.alias_history(project, name), wire.AliasMove, _history_table, as_json, empty)
    elif protect or unprotect:
        client.protect_alias(project, name, protect)
        print(f"{name} is {'protected' if protect else 'no longer protected'}.")


def models(project: _Project = None, as_json: JsonFlag = False) -> None:
    """List a project's aliases, of checkpoints and of artifacts, with their scores."""
    project = project or "default"
    empty = f"Project {project} has no aliases. Set one with: epochal alias production RUN"
    output.print_list(connect().models(project), Model, _model_table, as_json, empty)


def lineage(
    run: Annotated[str, argument("RUN", "A run. With --project, an @alias or an artifact's NAME:VERSION.")],
    selector: Annotated[str | None, argument("[SELECTOR]", "Trace this checkpoint of the run.")] = None,
    project: Annotated[str | None, option("--project -p NAME", "The project of the alias or artifact.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a run has read and made, or what a model was made from, and who has used it."""
    client = connect()
    found: Any
    if run.startswith("@") or project:
        if selector:
            raise UsageError("An alias or an artifact takes no selector. For a run, leave --project out.")
        find = client.checkpoint if run.startswith("@") else client.artifact
        found = find(project or "default", run).lineage()
    else:
        found = find_run(run).checkpoint(selector).lineage() if selector else find_run(run).lineage()
    if as_json:
        output.print_json(found)
    elif "made_from" in found:
        _print_item(ItemLineage(**found, next_cursor=None))
    else:
        _print_run(RunLineage(**found, next_cursor=None))


def _print_run(found: RunLineage) -> None:
    _section("Inputs", ["Item", "Made by", "How"], [[_item(u.item), _run(u.item.run), _how(u)] for u in found.inputs])
    _print_hidden(found.hidden_inputs)
    _section("Outputs", ["Item", "Aliases"], [[_item(item), ", ".join(item.aliases)] for item in found.outputs])
    _section("Used by", ["Run", "Item", "How"], [[_run(u.run), _item(u.item), _how(u)] for u in found.used_by])


def _print_item(found: ItemLineage) -> None:
    first_uses = {use.item.id: use for origin in reversed(found.made_from) for use in origin.inputs}
    rows: list[list[object]] = []
    for origin in found.made_from:
        use = first_uses.get(origin.item.id) if rows else None
        read = f"{use.run.name}: {_how(use)}" if use else ""
        rows.append([_item(origin.item), _run(origin.item.run), _code(origin.code), read])
    _section("Made from", ["Item", "Made by", "Code", "Read by"], rows)
    _print_hidden(sum(origin.hidden_inputs for origin in found.made_from))
    if not found.complete:
        print("The list is cut here. Trace its last items for the rest.")
    _section("Used by", ["Run", "How"], [[_run(use.run), _how(use)] for use in found.used_by])


def _section(title: str, headers: list[str], rows: list[list[object]]) -> None:
    print(title if rows else f"{title}: none")
    if rows:
        output.console().print(output.table(headers, rows))


def _print_hidden(count: int) -> None:
    if count:
        print(f"Inputs in projects that you may not read: {count}")


def _item(item: Item) -> str:
    name = f"step {item.step}" if item.kind == "checkpoint" else f"{item.artifact}:v{item.version}"
    return name if item.state == "kept" else f"{name} ({item.state})"


def _run(run: LinkedRun | None) -> str:
    if run is None:
        return ""
    notes = [run.id] * (run.id != run.name) + [run.state] * (run.state != "present")
    return f"{run.name} ({', '.join(notes)})" if notes else run.name


def _how(use: Use) -> str:
    return f"{use.how} {use.ref}" if use.ref else use.how


def _code(code: Code | None) -> str:
    if code is None:
        return ""
    commit = code.commit and code.commit[:12] + " with changes" * code.has_diff
    snapshot = code.snapshot and f"snapshot of attempt {code.attempt}"
    return ", ".join(filter(None, [code.recipe and f"recipe {code.recipe}", snapshot, commit]))


def _alias_table(aliases: list[wire.Alias]) -> Table:
    rows = [[f"@{a.name}", a.checkpoint.run, a.checkpoint.step, a.checkpoint.id, "yes" * a.protected] for a in aliases]
    return output.table(["Alias", "Run", "Step", "Checkpoint", "Protected"], rows)


def _history_table(moves: list[wire.AliasMove]) -> Table:
    def target(move: wire.AliasMove) -> str:
        return "removed" if move.item is None else f"step {move.step}" if move.checkpoint else f"v{move.version}"

    return output.table(
        ["Time", "By", "To", "Run"], [[m.time, m.user, target(m), m.run_name or m.run or ""] for m in moves]
    )


def _model_table(found: list[Model]) -> Table:
    def row(model: Model) -> list[object]:
        item = model.item
        scores = ", ".join(f"{name} {value:.4g}" for name, value in item.metrics.items()) if item else ""
        target = [_item(item), _run(item.run)] if item else ["removed", ""]
        return [model.alias if ":" in model.alias else f"@{model.alias}", *target, scores, "yes" * model.protected]

    return output.table(["Alias", "Names", "Run", "Scores", "Protected"], map(row, found), wrapped=3)
