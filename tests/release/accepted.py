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

# Reported by a comparer, though no program that follows the manual could notice. The value is the reason.
HARMLESS: dict[str, str] = {
    "epochal.Policy.__init__: no longer takes **kwargs": "It names the five keywords, and any other has always raised.",
    **{
        f"{reply}.job.gpus: can now be number": "It is a whole number unless the job asked for a share."
        for reply in _WITH_POLICY
    },
}
