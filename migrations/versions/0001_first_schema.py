"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "collector_pauses",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_collector_pauses")),
    )
    op.create_table(
        "garbage", sa.Column("key", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("key", name=op.f("pk_garbage"))
    )
    op.create_table(
        "last_look",
        sa.Column("pk", INT64, autoincrement=False, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_last_look")),
    )
    op.create_table(
        "projects",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("policy", sa.JSON(), nullable=True),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("deleted", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_projects")),
        sa.UniqueConstraint("name", name=op.f("uq_projects_name")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "status_changes",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("attempt", INT64, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_status_changes")),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("parent_id", sa.Text(), nullable=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("scopes", sa.JSON(), nullable=False),
        sa.Column("projects", sa.JSON(), nullable=True),
        sa.Column("run_id", sa.Text(), nullable=True),
        sa.Column("attempt", INT64, nullable=True),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["parent_id"], ["tokens.id"], name=op.f("fk_tokens_parent_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tokens")),
        sa.UniqueConstraint("digest", name=op.f("uq_tokens_digest")),
    )
    with op.batch_alter_table("tokens", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_tokens_parent_id"), ["parent_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_tokens_run_id"), ["run_id"], unique=False)

    op.create_table(
        "uptime",
        sa.Column("pk", INT64, autoincrement=False, nullable=False),
        sa.Column("seen", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_uptime")),
    )
    op.create_table(
        "watches",
        sa.Column("run_pk", INT64, autoincrement=False, nullable=False),
        sa.Column("attempt", INT64, nullable=False),
        sa.Column("folds", INT64, nullable=False),
        sa.Column("points", INT64, nullable=False),
        sa.Column("progressed", sa.Double(), nullable=False),
        sa.Column("told_of_stall", sa.JSON(), nullable=False),
        sa.Column("nonfinite", sa.JSON(), nullable=False),
        sa.Column("best", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("run_pk", name=op.f("pk_watches")),
    )
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=True),
        sa.Column("events", sa.JSON(), nullable=False),
        sa.Column("stall_seconds", sa.Double(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("delivered", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("busy_until", sa.Double(), nullable=False),
        sa.Column("told_of_store", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_webhooks")),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("projects", sa.JSON(), nullable=True),
        sa.Column("slurm", sa.Boolean(), nullable=False),
        sa.Column("queues", sa.JSON(), nullable=False),
        sa.Column("slots", INT64, nullable=False),
        sa.Column("gpus", sa.JSON(), nullable=False),
        sa.Column("occupied", sa.JSON(), nullable=False),
        sa.Column("holding", sa.JSON(), nullable=False),
        sa.Column("revision", INT64, nullable=False),
        sa.Column("last_seen", sa.Double(), nullable=False),
        sa.Column("online_until", sa.Double(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False),
        sa.Column("paused", sa.Text(), nullable=True),
        sa.Column("recipe_names", sa.JSON(), nullable=False),
        sa.Column("recipes", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_workers")),
    )
    op.create_table(
        "alias_moves",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("project_pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("checkpoint", sa.Text(), nullable=True),
        sa.Column("run", sa.Text(), nullable=True),
        sa.Column("step", INT64, nullable=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], name=op.f("fk_alias_moves_project_pk")),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_alias_moves")),
    )
    with op.batch_alter_table("alias_moves", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_alias_moves_project_pk_name"), ["project_pk", "name"], unique=False)

    op.create_table(
        "blobs",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("project_pk", INT64, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("size", INT64, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("stored", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], name=op.f("fk_blobs_project_pk")),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_blobs")),
        sa.UniqueConstraint("project_pk", "sha256", name=op.f("uq_blobs_project_pk_sha256")),
    )
    op.create_table(
        "deliveries",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("webhook_id", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("alert", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("tries", INT64, nullable=False),
        sa.Column("due", sa.Double(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["webhook_id"], ["webhooks.id"], name=op.f("fk_deliveries_webhook_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_deliveries")),
    )
    with op.batch_alter_table("deliveries", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_deliveries_state_due"), ["state", "due"], unique=False)
        batch_op.create_index(batch_op.f("ix_deliveries_webhook_id_subject"), ["webhook_id", "subject"], unique=False)

    op.create_table(
        "filesets",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project_pk", INT64, nullable=False),
        sa.Column("expires", sa.Double(), nullable=True),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], name=op.f("fk_filesets_project_pk")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_filesets")),
    )
    with op.batch_alter_table("filesets", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_filesets_expires"), ["expires"], unique=False)

    op.create_table(
        "mlflow_experiments",
        sa.Column("project_pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["project_pk"], ["projects.pk"], name=op.f("fk_mlflow_experiments_project_pk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("project_pk", name=op.f("pk_mlflow_experiments")),
    )
    op.create_table(
        "runs",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project_pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("color", INT64, nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("group", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("attempt", INT64, nullable=False),
        sa.Column("is_job", sa.Boolean(), nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("ended", sa.Double(), nullable=True),
        sa.Column("deleted", sa.Double(), nullable=True),
        sa.Column("forked_run", sa.Text(), nullable=True),
        sa.Column("forked_checkpoint", sa.Text(), nullable=True),
        sa.Column("forked_step", INT64, nullable=True),
        sa.Column("forked_parts", sa.JSON(), nullable=True),
        sa.Column("needs_checkpoint", sa.Text(), nullable=True),
        sa.Column("series_bound", INT64, nullable=False),
        sa.Column("folds", INT64, nullable=False),
        sa.Column("script_policy", sa.JSON(), nullable=True),
        sa.Column("job_policy", sa.JSON(), nullable=True),
        sa.Column("edited_policy", sa.JSON(), nullable=True),
        sa.Column("matched", sa.JSON(), nullable=False),
        sa.Column("warnings", sa.JSON(), nullable=False),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("notes", sa.Text(), nullable=False),
        sa.Column("config", sa.JSON(), nullable=False),
        sa.Column("overrides", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], name=op.f("fk_runs_project_pk")),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_runs")),
        sa.UniqueConstraint("id", name=op.f("uq_runs_id")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("runs", schema=None) as batch_op:
        batch_op.create_index(
            "ix_runs_deleted",
            ["deleted"],
            unique=False,
            sqlite_where=sa.text("deleted IS NOT NULL"),
            postgresql_where=sa.text("deleted IS NOT NULL"),
        )
        batch_op.create_index(batch_op.f("ix_runs_needs_checkpoint"), ["needs_checkpoint"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_runs_project_pk_deleted_pk"), ["project_pk", "deleted", "pk"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_runs_status"), ["status"], unique=False)

    op.create_table(
        "sweeps",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project_pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("revision", INT64, nullable=False),
        sa.Column("total", INT64, nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("ended", sa.Double(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("request_key", sa.Text(), nullable=True),
        sa.Column("request_digest", sa.Text(), nullable=False),
        sa.Column("code_id", sa.Text(), nullable=True),
        sa.Column("spec_version", INT64, nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], name=op.f("fk_sweeps_project_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_sweeps")),
        sa.UniqueConstraint("id", name=op.f("uq_sweeps_id")),
        sa.UniqueConstraint("owner", "request_key", name=op.f("uq_sweeps_owner_request_key")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("sweeps", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_sweeps_project_pk"), ["project_pk"], unique=False)
        batch_op.create_index(batch_op.f("ix_sweeps_status"), ["status"], unique=False)

    op.create_table(
        "views",
        sa.Column("id", INT64, nullable=False),
        sa.Column("project_pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("query", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("saved", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], name=op.f("fk_views_project_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_views")),
        sa.UniqueConstraint("project_pk", "name", name=op.f("uq_views_project_pk_name")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "attempts",
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("number", INT64, nullable=False),
        sa.Column("worker_id", sa.Text(), nullable=True),
        sa.Column("claim_key", sa.Text(), nullable=True),
        sa.Column("started", sa.Double(), nullable=False),
        sa.Column("last_seen", sa.Double(), nullable=False),
        sa.Column("lease_expires", sa.Double(), nullable=True),
        sa.Column("ended", sa.Double(), nullable=True),
        sa.Column("revivable", sa.Boolean(), nullable=False),
        sa.Column("reported_duration", sa.Double(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("exit_code", INT64, nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("position", INT64, nullable=False),
        sa.Column("open_step", INT64, nullable=True),
        sa.Column("rewound_attempt", INT64, nullable=True),
        sa.Column("rewound_position", INT64, nullable=True),
        sa.Column("restored_step", INT64, nullable=True),
        sa.Column("dropped", INT64, nullable=False),
        sa.Column("host", sa.Text(), nullable=True),
        sa.Column("commit", sa.Text(), nullable=True),
        sa.Column("environment", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_attempts_run_pk"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["worker_id"], ["workers.id"], name=op.f("fk_attempts_worker_id")),
        sa.PrimaryKeyConstraint("run_pk", "number", name=op.f("pk_attempts")),
    )
    with op.batch_alter_table("attempts", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_attempts_claim_key"), ["claim_key"], unique=False)
        batch_op.create_index(batch_op.f("ix_attempts_lease_expires"), ["lease_expires"], unique=False)

    op.create_table(
        "checkpoints",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("step", INT64, nullable=False),
        sa.Column("attempt", INT64, nullable=False),
        sa.Column("position", INT64, nullable=False),
        sa.Column("cut", INT64, nullable=True),
        sa.Column("fileset_id", sa.Text(), nullable=True),
        sa.Column("size", INT64, nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("superseded", sa.Boolean(), nullable=False),
        sa.Column("awaits_restore", sa.Boolean(), nullable=False),
        sa.Column("kept_by", sa.JSON(), nullable=False),
        sa.Column("pruned_at", sa.Double(), nullable=True),
        sa.Column("pruned_why", sa.Text(), nullable=True),
        sa.Column("given_scores", sa.JSON(), nullable=False),
        sa.Column("side_scores", sa.JSON(), nullable=False),
        sa.Column("logged_scores", sa.JSON(), nullable=False),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["fileset_id"], ["filesets.id"], name=op.f("fk_checkpoints_fileset_id"), ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_checkpoints_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_checkpoints")),
        sa.UniqueConstraint("run_pk", "key", name=op.f("uq_checkpoints_run_pk_key")),
    )
    with op.batch_alter_table("checkpoints", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_checkpoints_fileset_id"), ["fileset_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_checkpoints_run_pk_state"), ["run_pk", "state"], unique=False)
        batch_op.create_index(batch_op.f("ix_checkpoints_run_pk_step"), ["run_pk", "step"], unique=False)

    op.create_table(
        "console",
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("number", INT64, nullable=False),
        sa.Column("attempt", INT64, nullable=True),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("text", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_console_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", "number", name=op.f("pk_console")),
    )
    op.create_table(
        "facts",
        sa.Column("key", INT64, nullable=False),
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("kind", INT64, nullable=False),
        sa.Column("number", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_facts_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("key", "run_pk", name=op.f("pk_facts")),
        sqlite_with_rowid=False,
    )
    with op.batch_alter_table("facts", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_facts_run_pk"), ["run_pk"], unique=False)

    op.create_table(
        "fileset_blobs",
        sa.Column("fileset_id", sa.Text(), nullable=False),
        sa.Column("blob_pk", INT64, nullable=False),
        sa.ForeignKeyConstraint(["blob_pk"], ["blobs.pk"], name=op.f("fk_fileset_blobs_blob_pk")),
        sa.ForeignKeyConstraint(
            ["fileset_id"], ["filesets.id"], name=op.f("fk_fileset_blobs_fileset_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("fileset_id", "blob_pk", name=op.f("pk_fileset_blobs")),
    )
    with op.batch_alter_table("fileset_blobs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_fileset_blobs_blob_pk"), ["blob_pk"], unique=False)

    op.create_table(
        "jobs",
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("recipe", sa.Text(), nullable=True),
        sa.Column("command", sa.JSON(), nullable=True),
        sa.Column("code_id", sa.Text(), nullable=True),
        sa.Column("env", sa.JSON(), nullable=False),
        sa.Column("secrets", sa.JSON(), nullable=False),
        sa.Column("gpus", INT64, nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("priority", INT64, nullable=False),
        sa.Column("retries", INT64, nullable=False),
        sa.Column("timeout", sa.Double(), nullable=True),
        sa.Column("grace", sa.Double(), nullable=False),
        sa.Column("failures", INT64, nullable=False),
        sa.Column("interruptions", INT64, nullable=False),
        sa.Column("git", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["code_id"], ["filesets.id"], name=op.f("fk_jobs_code_id")),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_jobs_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", name=op.f("pk_jobs")),
    )
    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_jobs_code_id"), ["code_id"], unique=False)

    op.create_table(
        "journal",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("attempt", INT64, nullable=False),
        sa.Column("points", INT64, nullable=False),
        sa.Column("batch", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_journal_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_journal")),
    )
    with op.batch_alter_table("journal", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_journal_run_pk"), ["run_pk"], unique=False)

    op.create_table(
        "media",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("step", INT64, nullable=False),
        sa.Column("attempt", INT64, nullable=False),
        sa.Column("position", INT64, nullable=False),
        sa.Column("committed", sa.Boolean(), nullable=False),
        sa.Column("rewound", sa.Boolean(), nullable=False),
        sa.Column("fileset_id", sa.Text(), nullable=True),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("caption", sa.Text(), nullable=True),
        sa.Column("file", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["fileset_id"], ["filesets.id"], name=op.f("fk_media_fileset_id"), ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_media_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_media")),
        sa.UniqueConstraint("run_pk", "key", name=op.f("uq_media_run_pk_key")),
    )
    with op.batch_alter_table("media", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_media_fileset_id"), ["fileset_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_media_run_pk_name_step"), ["run_pk", "name", "step"], unique=False)

    op.create_table(
        "mlflow_models",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("updated", sa.Double(), nullable=False),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_mlflow_models_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_mlflow_models")),
    )
    with op.batch_alter_table("mlflow_models", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_mlflow_models_run_pk"), ["run_pk"], unique=False)

    op.create_table(
        "mlflow_runs",
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("user", sa.Text(), nullable=True),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("links", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_mlflow_runs_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", name=op.f("pk_mlflow_runs")),
    )
    op.create_table(
        "request_keys",
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("attempt", INT64, nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_request_keys_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("user", "key", name=op.f("pk_request_keys")),
    )
    with op.batch_alter_table("request_keys", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_request_keys_run_pk"), ["run_pk"], unique=False)

    op.create_table(
        "series",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("last", sa.Double(), nullable=True),
        sa.Column("high_step", INT64, nullable=False),
        sa.Column("count", INT64, nullable=False),
        sa.Column("last_step", INT64, nullable=True),
        sa.Column("last_bits", INT64, nullable=False),
        sa.Column("min", sa.Double(), nullable=True),
        sa.Column("max", sa.Double(), nullable=True),
        sa.Column("last_time", INT64, nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_series_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_series")),
        sa.UniqueConstraint("run_pk", "name", name=op.f("uq_series_run_pk_name")),
    )
    with op.batch_alter_table("series", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_series_name_last_run_pk"), ["name", "last", "run_pk"], unique=False)
        batch_op.create_index(batch_op.f("ix_series_name_max_run_pk"), ["name", "max", "run_pk"], unique=False)
        batch_op.create_index(batch_op.f("ix_series_name_min_run_pk"), ["name", "min", "run_pk"], unique=False)

    op.create_table(
        "trials",
        sa.Column("sweep_pk", INT64, nullable=False),
        sa.Column("number", INT64, nullable=False),
        sa.Column("run_pk", INT64, nullable=True),
        sa.Column("parameters", sa.JSON(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("attempt", INT64, nullable=False),
        sa.Column("logged", sa.Boolean(), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("rungs", sa.JSON(), nullable=False),
        sa.Column("stopped", sa.Text(), nullable=True),
        sa.Column("refused", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_trials_run_pk"), ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["sweep_pk"], ["sweeps.pk"], name=op.f("fk_trials_sweep_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("sweep_pk", "number", name=op.f("pk_trials")),
    )
    with op.batch_alter_table("trials", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_trials_live"), ["live"], unique=False)
        batch_op.create_index(batch_op.f("ix_trials_run_pk"), ["run_pk"], unique=False)

    op.create_table(
        "writers",
        sa.Column("run_pk", INT64, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("last_seq", INT64, nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_writers_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", "key", name=op.f("pk_writers")),
    )
    op.create_table(
        "aliases",
        sa.Column("project_pk", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("checkpoint_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["checkpoint_id"], ["checkpoints.id"], name=op.f("fk_aliases_checkpoint_id")),
        sa.ForeignKeyConstraint(["project_pk"], ["projects.pk"], name=op.f("fk_aliases_project_pk")),
        sa.PrimaryKeyConstraint("project_pk", "name", name=op.f("pk_aliases")),
    )
    with op.batch_alter_table("aliases", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_aliases_checkpoint_id"), ["checkpoint_id"], unique=False)

    op.create_table(
        "chunks",
        sa.Column("pk", INT64, nullable=False),
        sa.Column("series_pk", INT64, nullable=False),
        sa.Column("low_step", INT64, nullable=False),
        sa.Column("high_step", INT64, nullable=False),
        sa.Column("first_step", INT64, nullable=True),
        sa.Column("stored", INT64, nullable=False),
        sa.Column("end_attempt", INT64, nullable=False),
        sa.Column("end_position", INT64, nullable=False),
        sa.Column("digest_shift", INT64, nullable=False),
        sa.Column("count", INT64, nullable=False),
        sa.Column("last_step", INT64, nullable=True),
        sa.Column("last_bits", INT64, nullable=False),
        sa.Column("min", sa.Double(), nullable=True),
        sa.Column("max", sa.Double(), nullable=True),
        sa.Column("last_time", INT64, nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["series_pk"], ["series.pk"], name=op.f("fk_chunks_series_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_chunks")),
        sa.UniqueConstraint("series_pk", "low_step", name=op.f("uq_chunks_series_pk_low_step")),
    )
    with op.batch_alter_table("chunks", schema=None) as batch_op:
        batch_op.create_index(
            "ix_chunks_digests",
            ["series_pk", "low_step", "first_step", "last_step", "count", "digest_shift", "digest"],
            unique=False,
        )
