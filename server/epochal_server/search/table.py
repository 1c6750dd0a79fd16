"""The run table's rows, groups and fields. A reply's size depends on what is shown, not on how wide the runs are."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from epochal.protocol.definitions import resolve
from epochal.protocol.describing import has_room
from epochal.protocol.policy import best_mode, merge_policies
from epochal.protocol.settings import leaves
from epochal.protocol.tables import GroupQuery, RunSelection, TableQuery
from epochal_server.auth.access import Principal
from epochal_server.db import batches, raw_rows
from epochal_server.models import DURATION_COLUMNS, Attempt, Run, Series, duration_of
from epochal_server.projects import projects
from epochal_server.scalars import reads
from epochal_server.search import cohorts
from epochal_server.search.search import Search, matching, window

_COPIED = ("id", "name", "color", "owner", "status", "cancel_requested", "is_job", "attempt", "group", "tags")
_MOST_RUNS = 500
"""As many as a chart takes."""
_MOST_KEYS = 20
_SAMPLED_RUNS, _MOST_VALUES, _MOST_SERIES = 500, 100_000, 100_000
_EXAMPLES, _EXAMPLE_CHARS = 10, 100


def table(session: Session, who: Principal, project: str, query: TableQuery) -> dict[str, Any]:
    search = Search(project, query.filter, query.sort, ids=query.runs)
    total, pks = window(session, who, search, query.offset, query.limit)
    projects.get(session, who, project)
    return {"total": total, "rows": _rows(session, pks, query.config, query.metrics, query.results)}


def _rows(
    session: Session,
    pks: Sequence[int],
    keys: Sequence[str] = (),
    metrics: Sequence[str] = (),
    results: Sequence[str] = (),
) -> list[dict[str, Any]]:
    summaries = reads.folded_summaries(session, pks, metrics)
    columns = (Run.pk, Run.created, Run.folds, Run.written, Run.config, *(getattr(Run, name) for name in _COPIED))
    rows: dict[int, dict[str, Any]] = {}
    query = select(*columns).where(Run.pk.in_(pks))
    for pk, created, folds, written, config, *copied in session.connection().execute(query):
        flat = dict(leaves(config))
        rows[pk] = dict(zip(_COPIED, copied, strict=True)) | {
            "created": datetime.fromtimestamp(created, timezone.utc),
            "duration": 0.0,
            "revision": folds + int(1000 * (written - created) if written else 0),
            "config": {key: flat[key] for key in keys if key in flat},
            "summary": summaries[pk],
            "results": {},
        }
    if results:
        for pk, derived, own in session.execute(select(Run.pk, Run.derived, Run.results).where(Run.pk.in_(pks))):
            flat = dict(leaves(derived | own))
            rows[pk]["results"] = {key: flat[key] for key in results if key in flat}
    times = select(Attempt.run_pk, Attempt.position, *DURATION_COLUMNS)
    for pk, position, *attempt in raw_rows(session, times.where(Attempt.run_pk.in_(pks))):
        rows[pk]["duration"] += duration_of(*attempt)
        rows[pk]["revision"] += position
    return [rows[pk] for pk in pks]


def groups(session: Session, who: Principal, project: str, query: GroupQuery) -> dict[str, Any]:
    """Groups of runs to average. They are formed from all the runs that match, so that no limit splits one."""
    search = Search(project, query.filter, query.sort, ids=query.runs)
    total, pks = window(session, who, search, 0, 2**31 - 1)
    projects.get(session, who, project)
    members: dict[str, list[int]] = {}
    firsts: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
    telling: set[str] = set()
    ignored: set[str] = set()
    for pk, key, own, flat in _keyed(session, pks, query):
        if key not in members:
            if len(firsts) < query.limit:
                firsts[key] = own, flat
            if len(telling) < _MOST_KEYS:
                telling |= _differing(own, next(iter(firsts.values()))[0])
        elif query.by == "seed" and key in firsts and len(ignored) < _MOST_KEYS:
            ignored |= {name for name in _differing(flat, firsts[key][1]) if not cohorts.is_seed(name)}
        members.setdefault(key, []).append(pk)

    keys = sorted(telling or (query.keys if query.by == "config" else ()))[:_MOST_KEYS]
    whole, room = [], _MOST_RUNS
    for key, (own, _) in firsts.items():
        if (room := room - len(members[key])) < 0:
            break
        config = {name: own[name] for name in keys if name in own}
        whole.append({"key": key, "config": config, "rows": _rows(session, members[key])})
    found = {"total": len(members), "runs": total, "groups": whole}
    return found | {"keys": keys, "ignored": sorted(ignored)[:_MOST_KEYS]}


def _keyed(
    session: Session, pks: Sequence[int], query: GroupQuery
) -> Iterator[tuple[int, str, dict[str, Any], dict[str, Any]]]:
    """Each run, in order, with its group's key, the values that make that, and its flat config."""
    chosen = tuple(f"{key}." for key in query.keys)
    for some in batches(pks, 20 if query.by != "group" else 2000):  # A config may be large.
        column = Run.group if query.by == "group" else Run.config
        found: dict[int, Any] = {pk: it for pk, it in session.execute(select(Run.pk, column).where(Run.pk.in_(some)))}  # noqa: C416
        for pk in some:
            if query.by == "group":
                yield pk, f"run {pk}" if found[pk] is None else f"group {found[pk]}", {}, {}
                continue
            flat = dict(leaves(found[pk]))
            if query.by == "seed":
                own = cohorts.settings(flat)
            else:
                own = {key: value for key, value in flat.items() if f"{key}.".startswith(chosen)}
            yield pk, cohorts.name(own), own, flat


def _differing(one: dict[str, Any], other: dict[str, Any]) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name, ...) != other.get(name, ...)}


def fields(session: Session, who: Principal, project: str, selection: RunSelection) -> dict[str, Any]:
    """What the table could show, and a filter could name."""
    conditions = matching(who, Search(project, selection.filter, ids=selection.runs))
    project_policy = projects.get(session, who, project).policy
    columns = (
        Run.pk,
        Run.config,
        Run.tags,
        Run.derived,
        Run.results,
        Run.definitions,
        Run.script_policy,
        Run.job_policy,
        Run.edited_policy,
    )
    newest = select(*columns).where(*conditions).order_by(Run.pk.desc()).limit(_SAMPLED_RUNS)
    pks, configs, tags, policies, values = [], [], set(), {}, 0
    results: set[str] = set()
    definitions: dict[str, Any] = {}
    with session.connection().execute(newest) as rows:
        for pk, config, own_tags, derived, own_results, defined, *layers in rows:
            keys = [key for key, _ in leaves(derived | own_results)]
            results.update(keys)
            for name in reversed(defined):
                if has_room(definitions, name):
                    definitions.setdefault(name, defined[name])
            pks.append(pk)
            configs.append(dict(leaves(config)))
            tags.update(own_tags)
            policies[repr(layers)] = layers
            if (values := values + len(configs[-1]) + len(keys) + len(defined)) > _MOST_VALUES:
                break
    merged = filter(None, (merge_policies(project_policy, *layers) for layers in policies.values()))
    ranked = dict.fromkeys((rule.metric, rule.mode) for policy in merged for rule in policy.best)
    metrics = _metric_names(session, pks)
    resolved = resolve(dict(reversed(definitions.items())), metrics)
    declared = {name: fields["summary"] for name, fields in resolved.items() if fields["summary"] in ("min", "max")}
    modes = {
        name: best_mode(name, [mode for metric, mode in ranked if metric == name] or filter(None, [declared.get(name)]))
        for name in (*metrics, *(metric for metric, _ in ranked))
    }
    return {
        "config": _config_fields([config for config in configs if config]),
        "metrics": metrics,
        "results": sorted(results),
        "definitions": resolved,
        "modes": {name: mode for name, mode in modes.items() if mode},
        "ranked": [{"metric": metric, "mode": mode} for metric, mode in ranked],
        "tags": sorted(tags),
        "runs": len(pks),
    }


def _metric_names(session: Session, pks: Sequence[int]) -> list[str]:
    """Reads twice as many runs each time, so that narrow runs take few queries and wide ones stop early."""
    counted = select(Series.name, func.count()).where(Series.count > 0).group_by(Series.name)
    names: set[str] = set()
    start = series = 0
    while start < len(pks) and series < _MOST_SERIES:
        for name, count in raw_rows(session, counted.where(Series.run_pk.in_(pks[start : 2 * start + 4]))):
            names.add(name)
            series += count
        start = 2 * start + 4
    return sorted(names)


def _config_fields(configs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    seen: dict[str, list[Any]] = {}
    for config in configs:
        for key, value in config.items():
            seen.setdefault(key, []).append(value)
    described = []
    for key, values in sorted(seen.items()):
        distinct = {repr(value): value for value in values}
        short = [value for text, value in distinct.items() if len(text) <= _EXAMPLE_CHARS]
        described.append(
            {"key": key, "differs": len(distinct) > 1 or len(values) < len(configs), "values": short[:_EXAMPLES]}
            | {"incidental": cohorts.is_incidental(key)}
        )
    return described
