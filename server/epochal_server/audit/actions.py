"""Every action of the log with its words, and the routes that add nothing to it. A route's action is its name."""

OF_ROUTES = {
    "start_run": "started run",
    "submit_job": "submitted job",
    "rerun_job": "made the rerun",
    "fork_run": "made the fork",
    "fork_attempt": "made the fork",
    "resume_run": "resumed run",
    "edit_run": "edited run",
    "cancel_run": "cancelled run",
    "request_save": "asked for a checkpoint of run",
    "ask_for_stacks": "asked for the stacks of run",
    "delete_run": "deleted run",
    "undelete_run": "brought back run",
    "delete_outputs": "deleted the outputs of run",
    "set_run_policy": "set the policy of run",
    "score_checkpoint": "scored a checkpoint of run",
    "pin_checkpoint": "pinned a checkpoint of run",
    "unpin_checkpoint": "unpinned a checkpoint of run",
    "start_sweep": "started sweep",
    "cancel_sweep": "cancelled sweep",
    "approve_login": "approved a login with token",
    "deny_login": "denied a login of host",
    "edit_user": "changed the rights of user",
    "disable_user": "disabled user",
    "enable_user": "enabled user",
    "remove_member": "removed member",
    "set_project_policy": "set the policy of project",
    "delete_project": "deleted project",
    "undelete_project": "brought back project",
    "save_view": "saved view",
    "delete_view": "deleted view",
    "choose_default_view": "chose the default view of project",
    "protect_alias": "protected alias",
    "unprotect_alias": "lifted the protection of alias",
    "delete_version": "deleted version",
    "undelete_version": "brought back version",
    "register_worker": "registered worker",
    "drain_worker": "changed worker",
    "clear_worker": "cleared worker",
    "forget_worker": "forgot worker",
    "set_secret": "stored their secret",
    "delete_secret": "deleted their secret",
    "set_project_secret": "stored the project's secret",
    "delete_project_secret": "deleted the project's secret",
    "create_webhook": "made webhook",
    "delete_webhook": "deleted webhook",
    "create_token": "made token",
    "revoke_token": "revoked token",
    "create_sign_in_link": "made a sign-in link",
    "invite_user": "invited",
    "withdraw_invitation": "withdrew the invitation of",
    "sign_out": "signed out",
    "mlflow_create_run": "started run",
    "mlflow_update_run": "edited run",
    "mlflow_set_tag": "set a tag of run",
    "mlflow_delete_tag": "deleted a tag of run",
    "mlflow_delete_run": "deleted run",
    "mlflow_restore_run": "brought back run",
    "mlflow_delete_artifact": "deleted files of run",
    "mlflow_rename_experiment": "renamed the experiment of project",
    "mlflow_set_experiment_tag": "set a tag of project",
    "mlflow_delete_experiment_tag": "deleted a tag of project",
    "mlflow_delete_experiment": "deleted project",
    "mlflow_restore_experiment": "brought back project",
    "mlflow_tag_model": "tagged a model of run",
}
"""The words stand between the user and the target."""

BY_CALL = {
    "sign_in": "signed in",
    "refuse_sign_in": "was refused a sign-in",
    "set_member": "set the role of user",
    "make_project": "made project",
    "mlflow_create_experiment": "made project",
    "claim_job": "was handed the secrets of job",
    "commit_artifact": "logged version",
    "set_alias": "moved alias",
    "set_version_alias": "moved alias",
    "remove_alias": "removed alias",
    "test_webhook": "tested webhook",
    "issue_token": "issued token",
    "rotate_key": "turned to key",
    "export_key": "took a copy of key",
    "unmask_run": "read the masked values of run",
    "forget_key": "gave up key",
}
"""Written by `record` and `also` alone. A route of such a name gets no entry by itself."""

STREAMS = frozenset(
    {
        *("renew_lease", "renew_job_token", "report_worker"),
        *("begin_attempt", "report_attempt", "report_node", "report_event"),
        *("report_stacks", "record_packages", "describe_run", "raise_alert", "rewind_run", "finish_attempt"),
        *("write_scalars", "write_scalar_batch", "flush_scalars", "write_console", "write_histograms"),
        *("declare_checkpoint", "declare_blobs", "commit_checkpoint", "declare_media", "commit_media"),
        *("declare_outputs", "commit_outputs", "leave_outputs", "record_use", "use_artifact"),
        *("declare_artifact", "declare_artifact_files", "abandon_artifact"),
        *("declare_code", "upload_blob", "upload_blobs", "link_uploads", "confirm_uploads"),
        *("mlflow_log_metric", "mlflow_log_param", "mlflow_log_batch", "mlflow_upload_artifact"),
        *("mlflow_log_inputs", "mlflow_log_outputs", "mlflow_log_model"),
        *("mlflow_create_model", "mlflow_finalize_model", "mlflow_log_model_params"),
    }
)
"""What live runs and workers keep sending. A run's own events tell of these."""

QUERIES = frozenset(
    {
        *("query_chart", "query_scalars", "query_table", "query_groups", "query_fields", "query_leaderboard"),
        *("query_rows", "read_blobs", "link_downloads", "read_version_blobs", "link_version_downloads"),
        *("mlflow_search_runs", "mlflow_search_experiments", "mlflow_search_models"),
    }
)
"""They change nothing, though their method is not GET."""

SIGN_IN_STEPS = frozenset(
    {
        *("begin_login", "poll_login", "query_login"),
        *("begin_sign_on", "finish_sign_on", "read_invitation", "accept_invitation"),
    }
)
"""Only their outcome is recorded: a sign-in, a refusal or an approval."""

WORDS = OF_ROUTES | BY_CALL
_UNRECORDED = STREAMS | QUERIES | SIGN_IN_STEPS | BY_CALL.keys() | {"none"}


def is_automatic(method: str, route: str) -> bool:
    """A route that nobody has listed is recorded all the same."""
    return method not in ("GET", "HEAD") and route not in _UNRECORDED


def words(action: str) -> str:
    return WORDS.get(action) or action.replace("_", " ")


def alike(action: str) -> list[str]:
    """Those with the same words, such as MLflow's way to do the same. Epochal's own is the first."""
    return sorted((name for name, text in WORDS.items() if text == WORDS[action]), key=len)
