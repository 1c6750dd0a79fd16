"""Changes to what a release's manual showed. A key is a line of the failure's message, without the release."""

# Made on purpose, because users gain. The value is a few words of the step under "To upgrade" in CHANGELOG.md.
_WITH_POLICY = (
    *("POST /api/v1/jobs reply 201", "POST /api/v1/runs reply 201", "GET /api/v1/runs reply 200.items[]"),
    *(f"{method} /api/v1/runs/{{run_id}} reply 200" for method in ("GET", "PATCH")),
    *(f"POST /api/v1/runs/{{run_id}}/{what} reply 200" for what in ("cancel", "resume", "undelete")),
    *(f"POST /api/v1/runs/{{run_id}}/{what} reply 201" for what in ("fork", "attempts/{attempt}/fork")),
    *(f"PUT /api/v1/{what}/policy reply 200" for what in ("runs/{run_id}", "projects/{project}")),
    "POST /api/v1/runs/{run_id}/attempts/{attempt}/finish reply 200",
)
WITH_UPGRADE_STEP = {f"{reply}.policy.last: can now be null": "`policy.last` is then null" for reply in _WITH_POLICY}
_WITH_FILES = (
    *(f"{route} reply {status}.best" for route, status in (("POST /sweeps", 201), ("GET /sweeps/{sweep_id}", 200))),
    "POST /sweeps/{sweep_id}/cancel reply 200.best",
    *(f"GET /runs/{{run_id}}/{what} reply 200.items[]" for what in ("checkpoints", "restore-points")),
    *(f"{method} /runs/{{run_id}}/checkpoints/{{selector}} reply 200" for method in ("GET", "PATCH")),
    *(f"{method} /runs/{{run_id}}/checkpoints/{{selector}}/pin reply 200" for method in ("PUT", "DELETE")),
    "POST /runs/{run_id}/checkpoints/{checkpoint_id}/commit reply 200.checkpoint",
    *(f"PUT /runs/{{run_id}}/policy reply 200.{which}[]" for which in ("kept", "pruned")),
    *(f"PUT /projects/{{project}}/policy reply 200.{which}[]" for which in ("kept", "pruned")),
    "GET /projects/{project}/checkpoints/{selector} reply 200",
    "GET /projects/{project}/aliases reply 200.items[].checkpoint",
    "PUT /projects/{project}/aliases/{name} reply 200.checkpoint",
    "POST /projects/{project}/leaderboard reply 200.rows[].checkpoint",
)
WITH_UPGRADE_STEP |= {
    f"{reply.replace(' /', ' /api/v1/')}.files[].sha256: can now be null": "`sha256` is null" for reply in _WITH_FILES
}
_SIX = '["run.ended", "run.lost", "run.stalled", "run.nonfinite", "run.best", "store.low"]'
WITH_UPGRADE_STEP[f"POST /api/v1/webhooks body.events: its default was {_SIX}, and is none"] = "Name the six"
_ALIAS = "[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$"

# Reported by a comparer, though no program that follows the manual could notice. The value is the reason.
HARMLESS: dict[str, str] = {
    **{
        f'{route} path parameter 2: its pattern was "^{_ALIAS}", and is'
        f' "^([A-Za-z0-9_][A-Za-z0-9_.-]{{0,127}}:)?{_ALIAS}"': "It takes all that it did, and artifacts' aliases."
        for route in (
            "DELETE /api/v1/projects/{project}/aliases/{name}",
            "GET /api/v1/projects/{project}/aliases/{name}/moves",
        )
    },
    "epochal.Policy.__init__: no longer takes **kwargs": "It names the five keywords, and any other has always raised.",
    **{
        f"{reply}.job.gpus: can now be number": "It is a whole number unless the job asked for a share."
        for reply in _WITH_POLICY
    },
}
