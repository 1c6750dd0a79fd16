"""Retention on settled scores, outputs, a row for each file, and attempts with states, allocations and events."""

import hashlib
import secrets
import time
import zlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.types import TypeEngine

revision = "0002"
down_revision = "0001"

_Int = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_Text, _Float, _Bool, _Json = sa.Text(), sa.Double[float](), sa.Boolean(), sa.JSON()
_NEWEST = "number = (SELECT attempt FROM runs WHERE pk = run_pk)"
_STATUS = "(SELECT status FROM runs WHERE pk = run_pk)"


def upgrade() -> None:
    _extend_runs()
    _extend_checkpoints()
    _list_files()
    _add_transfers()
    _add_outputs()
    _list_rewinds()
    _add_states()
    _add_allocations()
    _add_events()
    _add_orders()
    _extend_jobs()
    _add_chains()
    _add_users_alerts()
    _note_attempts_code()
    _index_queue()
    _follow_divergence()
    _spell_facts()
    _let_summaries_run_ahead()
    _add_job_options()
    _add_charges()
    _add_sharing()
    _add_histograms()
    _add("media", "[]", further_files=_Json)
    _add("media", sa.false(), replaces=_Bool)
    _add_artifacts()
    _add_results()
    _version_views()
    _add_lineage()
    _add_logins()
    _add_audit_log()
    _add_sealing()
    _add("uptime", since=_Float)
    _add_accounts()
    _add_stored_secrets()
    _add_sign_in()
    op.create_table("backup_marks", *_required(id=_Text, time=_Float), sa.PrimaryKeyConstraint("id"))

    for table in ("status_changes", "watches", "last_look"):
        op.drop_table(table)
    op.drop_column("workers", "slurm")
    op.drop_index("ix_attempts_claim_key", "attempts")
    op.drop_index("ix_attempts_lease_expires", "attempts")
    with op.batch_alter_table("attempts") as attempts:
        for name in ("worker_id", "claim_key", "host", "lease_expires", "revivable"):
            attempts.drop_column(name)
        for name in ("state", "leased"):
            attempts.alter_column(name, nullable=False)
        attempts.create_foreign_key("fk_attempts_code_id", "filesets", ["code_id"], ["id"])
    op.create_index("ix_attempts_code_id", "attempts", ["code_id"])
    op.create_index("ix_attempts_state", "attempts", ["state"])


def _extend_runs() -> None:
    _add("runs", unsettled_since=_Float, written=_Float, progressed=_Float, resting=_Json, best=_Json)
    _add("runs", "0", longest_silence=_Float, backlog=_Int)
    _add("runs", "[]", guest_series=_Json)
    _add("runs", "{}", spellings=_Json, applied=_Json)
    # Without these, a live run would seem to have been silent since its start.
    last = f"SELECT max(last_time) / 1e6 FROM series WHERE run_pk = runs.pk AND last_time <= {time.time_ns() // 1000}"
    op.execute(
        f"UPDATE runs SET written = ({last}), progressed = ({last} AND substr(series.name, 1, 7) <> 'system/')"
        " WHERE status = 'running'"
    )
    op.create_index("ix_runs_unsettled_since", "runs", ["unsettled_since"])
    op.create_index("ix_runs_name", "runs", ["name"])
    op.create_index("ix_runs_id_prefix", "runs", ["id"], postgresql_ops={"id": "text_pattern_ops"})
    op.alter_column("runs", "matched", new_column_name="scoring")
    for pk, metrics in _json_values("runs", "pk", "scoring"):
        _set("runs", "scoring", _Json, {metric: {"matched": True} for metric in metrics}, pk=pk)
    for pk, warnings in _json_values("runs", "pk", "warnings"):
        _set("runs", "warnings", _Json, {"checkpoints": warnings} if warnings else {}, pk=pk)


def _extend_checkpoints() -> None:
    _add("checkpoints", export=_Bool, restorable_until=_Float, resting=_Text)
    _add("checkpoints", "0", stage=_Int)
    _add("checkpoints", sa.false(), diverged=_Bool, held_by_guest=_Bool, interim=_Bool)
    _add("checkpoints", "[]", parts=_Json, nan_tensors=_Json, cut_short=_Json)
    _add("checkpoints", "{}", guest_scores=_Json, unsettled=_Json)
    _set("checkpoints", "export", _Bool, False, kind="state")
    op.create_index("ix_checkpoints_restorable_until", "checkpoints", ["restorable_until"])
    op.drop_index("ix_checkpoints_run_pk_state", "checkpoints")
    columns = ["run_pk", "state", "resting", "attempt", "position"]
    op.create_index(f"ix_checkpoints_{'_'.join(columns)}", "checkpoints", columns)


def _list_files() -> None:
    _add("filesets", user=_Text)
    _add("fileset_blobs", sa.false(), owed=_Bool)
    _add("garbage", "0", after=_Float)
    unstored = ~sa.column("stored", _Bool)
    op.create_index("ix_blobs_unstored", "blobs", ["pk"], sqlite_where=unstored, postgresql_where=unstored)
    files = op.create_table(
        "fileset_files",
        *_required(fileset_id=_Text, path_hash=_Int, number=_Int, spec=_Json),
        sa.PrimaryKeyConstraint("fileset_id", "path_hash", "number"),
        sa.ForeignKeyConstraint(["fileset_id"], ["filesets.id"], ondelete="CASCADE"),
    )
    for fileset_id, specs in _json_values("filesets", "id", "files"):
        rows = [
            {"fileset_id": fileset_id, "path_hash": zlib.crc32(spec["path"].encode()), "number": number, "spec": spec}
            for number, spec in enumerate(specs)
        ]
        op.bulk_insert(files, rows)
    op.drop_column("filesets", "files")


def _add_transfers() -> None:
    op.create_table(
        "fileset_spans",
        *_required(fileset_id=_Text, number=_Int, start=_Int, size=_Int, count=_Int, span=_Json),
        sa.PrimaryKeyConstraint("fileset_id", "number", "start"),
        sa.ForeignKeyConstraint(["fileset_id"], ["filesets.id"], ondelete="CASCADE"),
    )
    op.create_table(
        "direct_uploads",
        *_required(key=_Text, user=_Text, expires=_Float),
        sa.Column("blob_pk", _Int),
        sa.PrimaryKeyConstraint("key"),
        sa.ForeignKeyConstraint(["blob_pk"], ["blobs.pk"], ondelete="SET NULL"),
    )
    for column in ("blob_pk", "expires"):
        op.create_index(f"ix_direct_uploads_{column}", "direct_uploads", [column])


def _add_outputs() -> None:
    _add("jobs", outputs=_Json)
    op.create_table(
        "outputs",
        *_required(fileset_id=_Text, number=_Int, run_pk=_Int, committed=_Bool, attempt=_Int, node=_Int),
        *_required(path=_Text, size=_Int, sha256=_Text, modified=_Float, executable=_Bool, outdated=_Bool),
        sa.Column("link", _Text),
        sa.PrimaryKeyConstraint("fileset_id", "number"),
        sa.ForeignKeyConstraint(["fileset_id"], ["filesets.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], ondelete="CASCADE"),
    )
    op.create_index("ix_outputs_run_pk_committed_path", "outputs", ["run_pk", "committed", "path"])


def _list_rewinds() -> None:
    _add("attempts", restored_id=_Text)
    _add("attempts", "[]", rewinds=_Json)
    query = "SELECT run_pk, number, rewound_attempt, rewound_position FROM attempts WHERE rewound_attempt IS NOT NULL"
    for run_pk, number, attempt, position in _rows(query):
        _set("attempts", "rewinds", _Json, [[None, 0, attempt, position or 0]], run_pk=run_pk, number=number)
    op.drop_column("attempts", "rewound_attempt")
    op.drop_column("attempts", "rewound_position")


def _add_states() -> None:
    _add("attempts", state=_Text, leased=_Bool)
    op.execute(  # These were cancelled while they waited in Slurm, and nothing ended them.
        "UPDATE attempts SET ended = last_seen, outcome = 'cancelled', cause = 'cancelled'"
        f" WHERE revivable AND ended IS NULL AND lease_expires IS NULL AND {_STATUS} <> 'queued'"
    )
    op.execute(
        f"""UPDATE attempts SET
        state = CASE
            WHEN ended IS NULL AND revivable AND lease_expires IS NULL THEN 'pending'
            WHEN ended IS NULL THEN 'running'
            WHEN (revivable OR cause = 'silent') AND {_NEWEST} AND {_STATUS} IN ('lost', 'queued') THEN 'expired'
            ELSE 'ended' END,
        leased = CASE
            WHEN ended IS NULL THEN revivable OR lease_expires IS NOT NULL
            ELSE coalesce(cause, '') <> 'silent' END"""
    )
    op.execute(  # Waiting in Slurm counted as an interruption until the job began.
        "UPDATE jobs SET interruptions = interruptions - 1"
        " WHERE interruptions > 0 AND run_pk IN (SELECT run_pk FROM attempts WHERE state = 'pending')"
    )


def _add_allocations() -> None:
    _add("workers", scheduler=_Text, release=_Text, forgotten=_Float)
    op.execute("UPDATE workers SET scheduler = 'Slurm' WHERE slurm")
    op.create_table(
        "allocations",
        *_required(run_pk=_Int, attempt=_Int, node=_Int, gpus=_Float),
        *(sa.Column(name, _Text) for name in ("worker_id", "scheduler", "claim_key", "host")),
        *(sa.Column(name, _Float) for name in ("lease_expires", "ended")),
        *(sa.Column(name, _Json) for name in ("contact", "ending")),
        sa.PrimaryKeyConstraint("run_pk", "attempt", "node"),
        sa.ForeignKeyConstraint(["worker_id"], ["workers.id"]),
        sa.ForeignKeyConstraint(["run_pk", "attempt"], ["attempts.run_pk", "attempts.number"], ondelete="CASCADE"),
    )
    op.execute(
        """INSERT INTO allocations (run_pk, attempt, node, gpus, worker_id, scheduler, claim_key, host, lease_expires)
        SELECT a.run_pk, a.number, 0, coalesce(j.gpus, 0), a.worker_id, w.scheduler, claim_key, a.host, lease_expires
        FROM attempts a LEFT JOIN workers w ON w.id = a.worker_id
        LEFT JOIN jobs j ON j.run_pk = a.run_pk AND a.worker_id IS NOT NULL"""
    )
    for name in ("claim_key", "lease_expires"):
        op.create_index(f"ix_allocations_{name}", "allocations", [name])


def _add_events() -> None:
    """Only what the old rows tell for certain becomes an event."""
    events = op.create_table(
        "events",
        *_required(pk=_Int, run_pk=_Int, attempt=_Int, time=_Float, kind=_Text, details=_Json, is_news=_Bool),
        sa.PrimaryKeyConstraint("pk"),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], ondelete="CASCADE"),
    )
    op.create_index("ix_events_run_pk_kind", "events", ["run_pk", "kind"])
    op.create_index("ix_events_is_news", "events", ["is_news"])
    untold = {tuple(row) for row in _rows("SELECT run_pk, attempt, status FROM status_changes")}
    rows = []

    def add(run_pk: int, attempt: int, at: float, kind: str, **details: Any) -> None:
        is_news = (run_pk, attempt, details.get("status", kind)) in untold
        rows.append(
            {"run_pk": run_pk, "attempt": attempt, "time": at, "kind": kind, "details": details, "is_news": is_news}
        )

    for run_pk, created in _rows("SELECT pk, created FROM runs WHERE is_job OR forked_checkpoint IS NOT NULL"):
        add(run_pk, 0, created, "queued", cause=None, exit_code=None)
    causes = {}
    attempts = "SELECT a.*, slurm, name FROM attempts a LEFT JOIN workers w ON w.id = worker_id ORDER BY run_pk, number"
    for a in _rows(attempts):
        kind = "assigned" if a.slurm and a.host is None else "started"
        add(a.run_pk, a.number, a.started, kind, host=a.host, worker=a.name)
        why = causes[a.run_pk] = {"cause": a.cause, "exit_code": a.exit_code}
        if a.ended is not None:
            add(a.run_pk, a.number, a.ended, "stopped", outcome=a.outcome, **why)
            if (a.run_pk, a.number, "queued") in untold:
                add(a.run_pk, a.number, a.ended, "queued", **why)
    for run_pk, attempt, ended, status in _rows("SELECT pk, attempt, ended, status FROM runs WHERE ended IS NOT NULL"):
        add(run_pk, attempt, ended, "ended", status=status, **causes.get(run_pk, {"cause": None, "exit_code": None}))
    op.bulk_insert(events, rows)
    for run_pk, best in _rows("SELECT run_pk, best FROM watches WHERE best IS NOT NULL"):
        _set("runs", "best", _Json, {"checkpoint": best}, pk=run_pk)


def _extend_jobs() -> None:
    _add("jobs", "worker", environment=_Text)  # Those that were submitted before keep the packages that they had.
    _add("jobs", "1", nodes=_Int)
    _add("jobs", packages=_Json)
    _add("attempts", packages=_Json)
    _add("workers", sa.false(), splits_slots=_Bool)
    _add("console", "0", node=_Int)
    with op.batch_alter_table("jobs") as jobs:
        jobs.alter_column("gpus", type_=_Float)


def _add_chains() -> None:
    _add("jobs", "[]", after=_Json)
    _add("jobs", "{}", inputs=_Json)
    _add("jobs", waits_for=_Text, freed=_Float, refusal=_Json)
    for table in ("jobs", "sweeps"):
        _add(table, sa.false(), reads_project=_Bool)
    op.create_index("ix_jobs_waits_for", "jobs", ["waits_for"])
    op.create_table(
        "predecessors",
        *_required(run_pk=_Int, after_pk=_Int, after_id=_Text),
        sa.PrimaryKeyConstraint("run_pk", "after_pk"),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], ondelete="CASCADE"),
    )
    op.create_index("ix_predecessors_after_pk", "predecessors", ["after_pk"])
    op.create_table(
        "inputs",
        *_required(run_pk=_Int, number=_Int, path=_Text, ref=_Text, held=_Bool, privileged=_Bool),
        *(sa.Column(name, _Int) for name in ("attempt", "source_pk", "step")),
        *(sa.Column(name, _Text) for name in ("source_id", "checkpoint_id")),
        sa.PrimaryKeyConstraint("run_pk", "number"),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], ondelete="CASCADE"),
    )
    op.create_index("ix_inputs_held_source_pk", "inputs", ["held", "source_pk"])
    op.create_index("ix_inputs_checkpoint_id", "inputs", ["checkpoint_id"])


def _note_attempts_code() -> None:
    _add("attempts", code_id=_Text)
    op.execute(
        "UPDATE attempts SET code_id = (SELECT code_id FROM jobs WHERE jobs.run_pk = attempts.run_pk)"
        " WHERE worker_id IS NOT NULL"
    )


def _add_users_alerts() -> None:
    _add("webhooks", creator=_Text, owner=_Text, projects=_Json)
    _add("webhooks", "0", guarded=_Bool)
    op.create_index("ix_webhooks_owner", "webhooks", ["owner"])
    # One that was made for all events gets the only new kind that no released script can cause.
    released = {"run.ended", "run.lost", "run.stalled", "run.nonfinite", "run.best", "store.low"}
    for webhook, events in _json_values("webhooks", "id", "events"):
        if released.issubset(events):
            _set("webhooks", "events", _Json, [*events, "run.alert"], id=webhook)
    op.create_table("mail_counts", *_required(user=_Text, since=_Float, sent=_Int), sa.PrimaryKeyConstraint("user"))


def _index_queue() -> None:
    _add("jobs", kind=_Text)
    held = "SELECT a.run_pk FROM attempts a JOIN workers w ON w.id = a.worker_id WHERE a.state <> 'ended' AND w.slurm"
    queued = "SELECT pk, project_pk, queue, recipe, gpus, nodes, owner FROM jobs JOIN runs ON pk = run_pk"
    for pk, *needs in _rows(f"{queued} WHERE status = 'queued' AND pk NOT IN ({held})"):
        _set("jobs", "kind", _Text, repr(tuple(needs)), run_pk=pk)
    op.create_index("ix_jobs_queue_order", "jobs", ["kind", sa.text("priority DESC"), "run_pk"])


def _add_orders() -> None:
    _add("attempts", stop_order=_Json, asked=_Json)
    _add("attempts", sa.false(), saves_on_request=_Bool)
    _add("events", key=_Text)
    _add("allocations", stacks=_Json)


def _follow_divergence() -> None:
    _add("runs", streaks=_Json, watched=_Text, divergence=_Json)
    _add("jobs", "[]", tries=_Json)
    _add("jobs", submitted=_Json)


def _spell_facts() -> None:
    def leaves(config: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in config.items():
            if isinstance(value, dict) and value:
                yield from leaves(value, f"{prefix}{name}.")
            elif not isinstance(value, str) or value in ("Infinity", "-Infinity", "NaN"):
                yield prefix + name, value

    def key(text: str) -> int:
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big", signed=True)

    _add("facts", spelling=_Text)
    spell = sa.text("UPDATE facts SET spelling = :spelling WHERE key = :key AND run_pk = :pk")
    add_nan = sa.text("INSERT INTO facts (key, run_pk, kind, text) VALUES (:key, :pk, 1, 'NaN')")
    for pk, config in _json_values("runs", "pk", "config"):
        values = dict(leaves(config, "")).items()
        if rows := [{"spelling": str(v), "key": key(f"config {path}"), "pk": pk} for path, v in values if v != "NaN"]:
            op.get_bind().execute(spell, rows)
        if rows := [{"key": key(f"nan {path}"), "pk": pk} for path, value in values if value == "NaN"]:
            op.get_bind().execute(add_nan, rows)


def _add_histograms() -> None:
    def owner(column: str, table: str) -> sa.ForeignKeyConstraint:
        return sa.ForeignKeyConstraint([column], [f"{table}.pk"], ondelete="CASCADE")

    op.create_table(
        "histogram_series",
        *_required(pk=_Int, run_pk=_Int, name=_Text, version=_Int, backlog=_Int),
        *(sa.Column("digested_to", _Int), sa.Column("peak_rms", _Float), sa.Column("peak_step", _Int)),
        *(sa.PrimaryKeyConstraint("pk"), sa.UniqueConstraint("run_pk", "name")),
    )
    op.create_table(
        "histograms",
        *_required(pk=_Int, run_pk=_Int, series_pk=_Int, step=_Int, time=_Int, attempt=_Int, position=_Int),
        *(*_required(rewound=_Bool), sa.Column("rms", _Float), sa.Column("nonfinite_step", _Int)),
        *_required(data=sa.LargeBinary()),
        *(sa.PrimaryKeyConstraint("pk"), owner("series_pk", "histogram_series")),
    )
    op.create_table(
        "histogram_copies",
        sa.Column("run_pk", _Int, primary_key=True, autoincrement=False),
        *_required(source_pk=_Int, copied_to=_Int, last=_Int, place=sa.JSON(), rewinds=sa.JSON()),
        *(sa.Column("step", _Int), owner("run_pk", "runs")),
    )
    op.create_table("histogram_purges", sa.Column("run_pk", _Int, primary_key=True, autoincrement=False))
    op.create_table(
        "histogram_digests",
        *_required(pk=_Int, series_pk=_Int, first_step=_Int, last_step=_Int, shift=_Int, until=_Int, count=_Int),
        *(sa.Column("data", sa.LargeBinary()), sa.PrimaryKeyConstraint("pk"), owner("series_pk", "histogram_series")),
    )
    for table, *columns in (
        ("histogram_series", "backlog"),
        ("histograms", "series_pk", "step", "attempt"),
        ("histograms", "run_pk", "attempt", "position"),
        ("histograms", "run_pk", "pk"),
        ("histogram_digests", "series_pk", "until", "shift", "first_step", "last_step"),
    ):
        op.create_index("_".join(["ix", table, *columns]), table, columns)
    where, columns = sa.text("nonfinite_step IS NOT NULL"), ["series_pk", "nonfinite_step"]
    op.create_index("ix_histograms_nonfinite", "histograms", columns, sqlite_where=where, postgresql_where=where)


def _add_charges() -> None:
    _add("checkpoints", taken=_Float)
    _add("runs", sa.false(), booked=_Bool)
    op.create_index("ix_runs_booked", "runs", ["booked", "ended"])
    op.create_table(
        "charges",
        *_required(pk=_Int, owner=_Text, part=_Text, since=_Float, until=_Float, gpus=_Float, share=_Float),
        *(sa.Column(name, _Int) for name in ("run_pk", "project_pk")),
        sa.Column("worker", _Text),
        sa.PrimaryKeyConstraint("pk"),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], ondelete="SET NULL"),
    )
    op.create_index("ix_charges_run_pk", "charges", ["run_pk"])


def _let_summaries_run_ahead() -> None:
    _add("journal", arrived=_Float)
    op.execute("UPDATE journal SET arrived = (SELECT created FROM runs WHERE pk = run_pk)")
    where = sa.text("arrived IS NOT NULL")
    op.create_index("ix_journal_pending", "journal", ["run_pk", "arrived"], sqlite_where=where, postgresql_where=where)
    _add("series", "0", folded_count=_Int)
    _add("series", folded_last_step=_Int, folded_min=_Float, folded_max=_Float)
    op.execute(
        "UPDATE series SET folded_count = count, folded_last_step = last_step, folded_min = min, folded_max = max"
    )


def _add_sharing() -> None:
    _add("jobs", promised=_Text, fills_for=_Int, blamed=_Json)
    op.create_index("ix_jobs_promised", "jobs", ["promised"])
    _add("workers", set_aside=_Text)
    _add("workers", "[]", strikes=_Json)
    _add("workers", "0", cleared=_Float)


def _add_sign_in() -> None:
    op.create_table("rate_counts", *_required(key=_Text, used=_Int, until=_Float), sa.PrimaryKeyConstraint("key"))
    op.create_index("ix_rate_counts_until", "rate_counts", ["until"])
    op.create_table(
        "invitations",
        *_required(
            id=_Text, digest=_Text, name=_Text, makes_admin=_Bool, creator=_Text, created=_Float, expires=_Float
        ),
        sa.Column("email", _Text),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
        sa.UniqueConstraint("name"),
        sa.ForeignKeyConstraint(["name"], ["accounts.name"]),
    )
    _add("accounts", sa.false(), needs_group=_Bool)


def _add_results() -> None:
    _add("runs", "{}", results=_Json, definitions=_Json, derived=_Json)
    _add("runs", sa.false(), derives=_Bool, derived_stale=_Bool)
    op.create_index("ix_runs_derived_stale", "runs", ["derived_stale"])
    for table in ("checkpoints", "attempts"):
        _add(table, "{}", results=_Json)


def _version_views() -> None:
    _add("views", "1", version=_Int)
    _add("views", layout=_Json)
    _add("views", sa.false(), is_default=_Bool)


def _add_job_options() -> None:
    _add("jobs", sa.false(), preemptible=_Bool)
    _add("jobs", stall=_Float)
    _add("jobs", "continue", on_nan=_Text)
    _add("jobs", "{}", rollback_set=_Json)
    _add("jobs", "3", rollbacks=_Int)


def _add_artifacts() -> None:
    op.create_table(
        "artifacts",
        *_required(pk=_Int, project_pk=_Int, name=_Text, next_number=_Int),
        sa.Column("type", _Text),
        sa.PrimaryKeyConstraint("pk"),
        sa.UniqueConstraint("project_pk", "name"),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], ondelete="CASCADE"),
    )
    op.create_table(
        "artifact_versions",
        *_required(id=_Text, artifact_pk=_Int, number=_Int, digest=_Text, size=_Int, file_count=_Int),
        *_required(meta=_Json, user=_Text, taken=_Float, created=_Float),
        *(sa.Column(name, _Text) for name in ("fileset_id", "description", "run_id")),
        *(sa.Column(name, _Int) for name in ("run_pk", "attempt")),
        sa.Column("deleted", _Float),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("artifact_pk", "number"),
        sa.ForeignKeyConstraint(["artifact_pk"], ["artifacts.pk"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["fileset_id"], ["filesets.id"], ondelete="SET NULL"),
    )
    op.create_table(
        "artifact_logs",
        *_required(project_pk=_Int, key=_Text, name=_Text, user=_Text, taken=_Float, is_new=_Bool),
        *(sa.Column(name, _Text) for name in ("run_id", "fileset_id", "version_id")),
        *(sa.Column(name, _Int) for name in ("run_pk", "attempt")),
        sa.Column("request", _Json),
        sa.PrimaryKeyConstraint("project_pk", "key"),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["fileset_id"], ["filesets.id"], ondelete="CASCADE"),
    )
    op.create_table(
        "artifact_choices",
        *_required(run_pk=_Int, artifact_pk=_Int, selector=_Text, number=_Int),
        sa.PrimaryKeyConstraint("run_pk", "artifact_pk", "selector"),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["artifact_pk"], ["artifacts.pk"], ondelete="CASCADE"),
    )
    op.create_index("ix_fileset_files_fileset_id_number", "fileset_files", ["fileset_id", "number"])
    _add("inputs", artifact=_Text, version_id=_Text, version=_Int)
    for table, columns in {
        "artifact_versions": ("fileset_id", "run_pk", "deleted"),
        "artifact_logs": ("fileset_id", "run_pk", "version_id"),
        "inputs": ("version_id",),
    }.items():
        for column in columns:
            op.create_index(f"ix_{table}_{column}", table, [column])


def _add_audit_log() -> None:
    op.create_table(
        "audit_entries",
        *_required(id=_Int, time=_Float, action=_Text),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    _add("audit_entries", user=_Text, token_id=_Text, job=_Text, address=_Text, project=_Text, project_pk=_Int)
    _add("audit_entries", target_kind=_Text, target_id=_Text, target_name=_Text, changes=_Json, details=_Json)
    op.create_index("ix_audit_entries_time", "audit_entries", ["time"])
    for column in ("user", "project", "project_pk", "action", "target_id", "target_name"):
        op.create_index(f"ix_audit_entries_{column}", "audit_entries", [column, "time"])


def _add_logins() -> None:
    op.create_table(
        "logins",
        *_required(code_digest=_Text, token_digest=_Text, host=_Text, address=_Text, asked=_Json, state=_Text),
        *_required(created=_Float, expires=_Float),
        sa.PrimaryKeyConstraint("code_digest"),
        sa.UniqueConstraint("token_digest"),
    )
    _add("logins", user=_Text)
    op.create_index("ix_logins_expires", "logins", ["expires"])


def _add_lineage() -> None:
    with op.batch_alter_table("aliases") as aliases:
        aliases.alter_column("checkpoint_id", nullable=True)
        aliases.add_column(sa.Column("version_id", _Text))
        aliases.create_foreign_key("fk_aliases_version_id", "artifact_versions", ["version_id"], ["id"])
    op.create_index("ix_aliases_version_id", "aliases", ["version_id"])
    _add("alias_moves", version_id=_Text, version=_Int)
    op.create_table(
        "alias_protections",
        *_required(project_pk=_Int, name=_Text),
        sa.PrimaryKeyConstraint("project_pk", "name"),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"]),
    )
    op.create_table(
        "purged_runs",
        sa.Column("pk", _Int, primary_key=True, autoincrement=False),
        *_required(id=_Text, project_pk=_Int, name=_Text, owner=_Text, code=_Json),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"]),
    )
    op.create_index("ix_purged_runs_project_pk", "purged_runs", ["project_pk"])
    op.create_table(
        "uses",
        *_required(pk=_Int, run_pk=_Int, project_pk=_Int, how=_Text, time=_Float, kind=_Text, item_id=_Text),
        sa.Column("item_project_pk", _Int),
        sa.PrimaryKeyConstraint("pk"),
        sa.UniqueConstraint("run_pk", "item_id"),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"]),
        sa.ForeignKeyConstraint(["item_project_pk"], ["projects.pk"], ondelete="SET NULL"),
    )
    _add("uses", attempt=_Int, ref=_Text, step=_Int, artifact=_Text, version=_Int, made=_Float)
    _add("uses", source_pk=_Int, source_id=_Text, source_attempt=_Int)
    for column in ("project_pk", "item_id", "item_project_pk", "source_pk"):
        op.create_index(f"ix_uses_{column}", "uses", [column])
    # Each fork has read the checkpoint that it started from, even if that has been purged since.
    op.execute(
        "INSERT INTO uses (run_pk, project_pk, how, time, kind, item_id, item_project_pk, step, made, source_pk,"
        " source_id, source_attempt) SELECT r.pk, r.project_pk, 'fork', r.created, 'checkpoint', r.forked_checkpoint,"
        " r.project_pk, r.forked_step, c.created, c.run_pk, r.forked_run, c.attempt FROM runs r"
        " LEFT JOIN checkpoints c ON c.id = r.forked_checkpoint WHERE r.forked_checkpoint IS NOT NULL"
        " AND r.project_pk IN (SELECT pk FROM projects WHERE name NOT LIKE '/purged/%') ORDER BY r.pk"
    )


def _add_sealing() -> None:
    """The server then seals what is there, since that takes its key."""
    key = sa.Column("pk", _Int, primary_key=True, autoincrement=False)
    op.create_table("sealing", key)
    _add("sealing", "[]", former=_Json, retiring=_Json, lost=_Json)
    _add("sealing", key_id=_Text, proposed=_Text, lacked_by=_Text, exported=_Text, upgrade=_Text)
    _add("runs", originals=_Json)
    if _rows("SELECT 1 FROM tokens LIMIT 1"):
        op.execute("INSERT INTO sealing (pk, upgrade) VALUES (1, 'seal')")


def _add_accounts() -> None:
    """Each name gets the rights that its tokens need, and that its jobs and sweeps need to go on."""
    accounts = op.create_table(
        "accounts",
        *_required(name=_Text, is_person=_Bool, is_admin=_Bool, runs_workers=_Bool, revision=_Text, created=_Float),
        *(sa.Column(name, _Text) for name in ("issuer", "subject", "email", "display_name", "everywhere", "reviewed")),
        sa.Column("disabled", _Float),
        sa.PrimaryKeyConstraint("name"),
        sa.UniqueConstraint("issuer", "subject"),
    )
    members = op.create_table(
        "members",
        *_required(user=_Text, project_pk=_Int, role=_Text, created=_Float),
        sa.PrimaryKeyConstraint("user", "project_pk"),
        sa.ForeignKeyConstraint(["user"], ["accounts.name"]),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], ondelete="CASCADE"),
    )
    op.create_index("ix_members_project_pk", "members", ["project_pk"])
    pending = op.create_table(
        "pending_members",
        *_required(user=_Text, project=_Text, role=_Text),
        sa.PrimaryKeyConstraint("user", "project"),
        sa.ForeignKeyConstraint(["user"], ["accounts.name"]),
    )
    now, roles = time.time(), ("viewer", "member", "admin")
    tokens = sa.text(
        f"SELECT t.user, scopes, projects FROM tokens t WHERE kind = 'api' AND coalesce(expires, 1e99) > {now}"
    )
    grants = [tuple(row) for row in op.get_bind().execute(tokens.columns(scopes=_Json, projects=_Json))]
    for user, project in _rows(
        "SELECT DISTINCT owner, p.name FROM (SELECT owner, project_pk FROM runs WHERE is_job UNION SELECT owner,"
        " project_pk FROM sweeps) o JOIN projects p ON p.pk = o.project_pk WHERE p.name NOT LIKE '/purged/%'"
    ):
        grants.append((user, ["submit"], [project]))
    ranks: dict[tuple[str, str | None], int] = {}
    for user, scopes, projects in grants:
        rank = 2 if "admin" in scopes else int("log" in scopes or "submit" in scopes)
        for project in projects or [None]:
            ranks[user, project] = max(rank, ranks.get((user, project), 0))
    workers = {user for user, scopes, _ in grants if "work" in scopes or "admin" in scopes}
    named = [f"SELECT t.user FROM {table} t" for table in ("tokens", "workers")]
    named += [f"SELECT owner FROM {table}" for table in ("runs", "sweeps", "views")]
    for (name,) in _rows(" UNION ".join(named)):
        wide = ranks.get((name, None))
        rights = {"is_admin": wide == 2, "everywhere": None if wide is None or wide == 2 else roles[wide]}
        others = {"is_person": False, "runs_workers": name in workers, "revision": secrets.token_hex(8), "created": now}
        op.execute(accounts.insert().values(name=name, **rights, **others))
    keys = dict(_rows("SELECT name, pk FROM projects"))
    for (user, project), rank in ranks.items():
        if project in keys:
            op.execute(members.insert().values(user=user, project_pk=keys[project], role=roles[rank], created=now))
        elif project is not None:
            op.execute(pending.insert().values(user=user, project=project, role=roles[rank]))


def _add_stored_secrets() -> None:
    op.create_table(
        "stored_secrets",
        sa.Column("pk", _Int, primary_key=True),
        sa.Column("user", _Text, sa.ForeignKey("accounts.name")),
        sa.Column("project_pk", _Int, sa.ForeignKey("projects.pk", ondelete="CASCADE")),
        *_required(name=_Text, value=_Text, updated=_Float, updated_by=_Text),
        sa.UniqueConstraint("user", "name"),
        sa.UniqueConstraint("project_pk", "name"),
    )
    _add("jobs", "{}", stored_secrets=_Json)
    _add("sweeps", "{}", stored_secrets=_Json)


def _add(table: str, default: Any = None, **columns: TypeEngine[Any]) -> None:
    """Add columns, which may be null unless they have a default."""
    for name, type_ in columns.items():
        op.add_column(table, sa.Column(name, type_, nullable=default is None, server_default=default))


def _required(**columns: TypeEngine[Any]) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in columns.items()]


def _set(table: str, column: str, type_: TypeEngine[Any], value: object, **where: object) -> None:
    rows = sa.table(table, sa.column(column, type_), *map(sa.column, where))
    op.execute(rows.update().filter_by(**where).values({column: value}))


def _json_values(table: str, key: str, column: str) -> Iterator[tuple[Any, Any]]:
    """Each row's key and value. They are read one at a time, since all of them may not fit in memory."""
    rows = sa.table(table, sa.column(key), sa.column(column, _Json))
    for (found,) in _rows(f"SELECT {key} FROM {table}"):
        yield found, op.get_bind().scalar(sa.select(rows.c[column]).where(rows.c[key] == found))


def _rows(query: str) -> list[Any]:
    return list(op.get_bind().execute(sa.text(query)))
