"""Setting up webhooks for alerts."""

from typing import Annotated

from rich.table import Table
from typer import Typer

from epochal._errors import EpochalError, checking_arguments
from epochal._transport import Transport, route
from epochal.cli import arguments, listed, output
from epochal.cli.arguments import JsonFlag, ProjectFilter, argument, option
from epochal.protocol.alerts import EVENTS, OWN_DEFAULTS, SERVER_DEFAULTS, CreateWebhook, Delivery, Webhook

webhook = Typer(help="Send alerts about runs by email, to Slack or to a receiver of your own.")

_Id = Annotated[str, argument("ID", "Its id, as `epochal webhook list` shows it.")]


@webhook.command()
def create(
    url: Annotated[str | None, argument("[URL]", "The receiver's address.", "asked for, or read from a pipe")] = None,
    email: Annotated[str | None, option("--email ADDRESS", "Send email there, in place of a URL.")] = None,
    mine: Annotated[bool, option("--mine", "Only your own runs. Always so, except for an admin.")] = False,
    name: Annotated[str | None, option("--name TEXT", "A name that says what it is for.")] = None,
    project: ProjectFilter = None,
    event: Annotated[
        list[str] | None,
        option("--event NAME", f"Alert on one of {', '.join(EVENTS)}. Repeatable.", "those that need a person"),
    ] = None,
    stall: Annotated[
        str | None, option("--stall TIME", "The silence that is a stall: seconds, or 90m, 12h.", "30m")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a webhook, and print the secret that its alerts are signed with. That is shown only this once."""
    given = {
        "url": url if url or email else arguments.read_secret("Address"),
        "email": email,
        "mine": mine or None,
        "name": name,
        "project": project,
        "events": arguments.split(event) if event else None,
        "stall_seconds": arguments.seconds(stall, "--stall"),
    }
    with checking_arguments():
        request = CreateWebhook.model_validate({key: value for key, value in given.items() if value is not None})
    made = Transport().call("POST", "/webhooks", request)
    if as_json:
        output.print_json(made)
        return
    whose = "your" if made.get("owner") else "everyone's"
    output.tell(f"Made webhook {made['id']} for {whose} runs. Try it with `epochal webhook test {made['id']}`.")
    if not email:
        output.tell("Its signing secret is not shown again:")
        print(made["secret"])


@webhook.command("list")
def list_webhooks(as_json: JsonFlag = False) -> None:
    """List your webhooks, or as an admin all, and how their latest alerts fared."""
    empty = "There are no webhooks. `epochal webhook create` adds one."
    output.print_list(listed("/webhooks"), Webhook, _webhook_table, as_json, empty)


def _webhook_table(hooks: list[Webhook]) -> Table:
    rows = []
    for hook in hooks:
        is_default = set(hook.events) == set(OWN_DEFAULTS if hook.owner else SERVER_DEFAULTS)
        events = "(default)" if is_default else ",".join(hook.events)
        latest = hook.error or (f"Delivered {output.moment(hook.delivered)}" if hook.delivered else "No alert yet")
        latest = latest if hook.active else "Stopped: its owner has no valid token"
        projects = hook.project or ",".join(hook.projects or ["(all)"])
        rows.append([hook.id, hook.name, hook.email or hook.host, projects, events, hook.owner or "(all)", latest])
    return output.table(["Webhook", "Name", "To", "Project", "Events", "Runs of", "Latest"], rows)


@webhook.command()
def test(webhook_id: _Id) -> None:
    """Send an alert now. Exits with 1 unless the receiver accepts it."""
    if error := Transport().call("POST", route("webhooks", webhook_id, "test"))["error"]:
        raise EpochalError(error)
    print("The receiver accepted the test.")


@webhook.command()
def deliveries(webhook_id: _Id, as_json: JsonFlag = False) -> None:
    """List a webhook's newest alerts."""
    found = listed(route("webhooks", webhook_id, "deliveries"))
    output.print_list(found, Delivery, _delivery_table, as_json, "It has had no alerts in the last week.")


def _delivery_table(found: list[Delivery]) -> Table:
    rows = [[d.alert.time, d.alert.event, d.alert.run and d.alert.run.id, d.state, d.tries, d.error] for d in found]
    return output.table(["Time", "Event", "Run", "State", "Tries", "Error"], rows)


@webhook.command()
def delete(webhook_id: _Id) -> None:
    """Delete a webhook, with its alerts that are still waiting."""
    Transport().call("DELETE", route("webhooks", webhook_id))
    print(f"Deleted webhook {webhook_id}.")
