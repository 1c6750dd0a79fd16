from fastapi import Response
from fastapi.responses import PlainTextResponse
from starlette.concurrency import run_in_threadpool

from epochal.protocol.alerts import CreateWebhook, Delivery, NewWebhook, TestResult, Webhook
from epochal.protocol.base import Page
from epochal_server import models
from epochal_server.alerts import audience, outbox, webhooks
from epochal_server.api import permits
from epochal_server.api.params import Segment
from epochal_server.api.routing import Ctx, Reading, Who, Writing, api_router
from epochal_server.api.thread_pool import in_alerting_thread
from epochal_server.operations import metrics

router = api_router("alerts and metrics")


@router.post("/webhooks", status_code=201)
@permits.needs(*audience.SCOPES)
def create_webhook(ctx: Ctx, session: Writing, who: Who, body: CreateWebhook) -> NewWebhook:
    """Have alerts posted to `url`, or sent to `email`. Unless an admin asks, they tell of the caller's runs alone."""
    return webhooks.create(session, ctx.settings, who, body)


@router.get("/webhooks")
def list_webhooks(session: Reading, who: Who) -> Page[Webhook]:
    """The caller's own, or for an admin all."""
    return Page(items=webhooks.describe(session, who))


@router.delete("/webhooks/{webhook_id}", status_code=204)
def delete_webhook(session: Writing, who: Who, webhook_id: Segment) -> None:
    """Its alerts that are still waiting go with it."""
    webhooks.remove(session, who, webhook_id)


@router.post("/webhooks/{webhook_id}/test")
async def test_webhook(ctx: Ctx, who: Who, webhook_id: Segment) -> TestResult:
    """Send an alert now, once, and say how it went."""

    def sample() -> tuple[models.Webhook, models.Delivery]:
        with ctx.db.write() as session:
            return webhooks.sample(session, who, webhook_id)

    webhook, delivery = await run_in_threadpool(sample)
    outcome = await in_alerting_thread(lambda: outbox.send(ctx.settings, webhook, [delivery]))
    return TestResult(error=outcome.error)


@router.get("/webhooks/{webhook_id}/deliveries")
def list_deliveries(session: Reading, who: Who, webhook_id: Segment) -> Page[Delivery]:
    """Its newest 100 alerts of the last week, the newest first."""
    return Page(items=webhooks.deliveries(session, who, webhook_id))


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(ctx: Ctx, who: Who) -> Response:
    """Prometheus metrics, also at `/metrics`. They need a `read` token that is not limited to projects."""
    return Response(metrics.render(ctx, who), media_type="text/plain; version=0.0.4; charset=utf-8")
