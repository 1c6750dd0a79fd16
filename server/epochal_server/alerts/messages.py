"""What an alert says. Pure."""

import html
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from epochal.protocol.alerts import Alert, AlertRun
from epochal.protocol.base import without_controls
from epochal.protocol.describing import Level

# Chat programs make mentions of @name and #name, and links of scheme:, host.domain and [text](address).
_ACTIVE = re.compile(r"(?<=[@#\]])|(?<=:)(?=\S)|(?<=\.)(?=[^\W\d])|(?<=\D\.)(?=\d)|(?<=\d\.)(?=\d+\.)")
_ZERO_WIDTH_SPACE = "\u200b"
_NAMED = 3


def inert(text: str) -> str:
    """A user's text as it looks, but on one line, and unable to mention anyone or to be a link."""
    return _ACTIVE.sub(_ZERO_WIDTH_SPACE, " ".join(without_controls(text).split()))


def escape(text: str) -> str:
    return html.escape(inert(text), quote=False)


def plain(alert: Alert) -> str:
    """Its text without Slack's markup, in which only the link can have a `<`."""
    return html.unescape(alert.text.partition(" <")[0])


def about_run(event: str, run: AlertRun, time: float, details: Mapping[str, Any]) -> Alert:
    name = escape(run.name) if run.name == run.id else f"{escape(run.name)} ({run.id})"
    text = f"Run {name} in {escape(run.project)} {_what_happened(event, run.status, details)}."
    if run.url:
        text += f" <{run.url}|Open it>"
    return Alert.model_validate({"event": event, "time": time, "text": text, "run": run, "details": details})


def joined(earlier: Alert, later: Alert) -> Alert:
    """One alert that stands for both. It tells of the later, or of a script's graver one, and names all NaN metrics."""
    if later.run and later.event == "run.nonfinite":
        names = list(dict.fromkeys([*earlier.details["metrics"], *later.details["metrics"]]))
        later = about_run(later.event, later.run, later.time.timestamp(), earlier.details | {"metrics": names})
    if later.event == "run.alert":
        later = max(later, earlier, key=lambda alert: get_args(Level).index(alert.details["level"]))
    return later.model_copy(update={"count": earlier.count + 1})


def about_server(event: str, time: float, text: str) -> Alert:
    return Alert.model_validate({"event": event, "time": time, "text": escape(text)})


def about_host(time: float, details: Mapping[str, Any]) -> Alert:
    host, reason = details["host"] or details["worker"], details["reason"].rstrip(".")
    text = f"Host {host} is set aside, and takes no jobs until someone clears it. {reason[:1].upper()}{reason[1:]}."
    return about_server("host.set_aside", time, text).model_copy(update={"details": dict(details)})


def _what_happened(event: str, status: str, details: Mapping[str, Any]) -> str:
    match event:
        case "run.ended" if status == "failed" and details["cause"] == "stalled":
            return f"failed: it stalled{_place(details)}, and is not restarted again"
        case "run.ended" if status == "failed" and details["cause"] == "diverged":
            times = details.get("rollbacks")
            tried = f"{times} rollback{'s' * (times > 1)} did not help" if times else "was stopped"
            return f"failed: it diverged, and {tried}"
        case "run.ended" if status == "failed":
            why = [escape(details["cause"])] if details["cause"] else []
            why += [f"exit code {details['exit_code']}"] if details["exit_code"] else []
            return f"failed ({', '.join(why)})" if why else "failed"
        case "run.ended":
            return "was cancelled" if status == "cancelled" else status
        case "run.lost":
            return "lost its worker, and is queued again" if status == "queued" else "was lost"
        case "run.stalled":
            stuck = f". It is stuck{place}, and has not been restarted" if (place := _place(details)) else ""
            return f"is alive, but has logged nothing for {_span(details['seconds'])}{stuck}"
        case "run.restarted":
            length = f" for {_span(details['seconds'])}" if details.get("seconds") else ""
            return f"stalled{length}{_place(details)}, and was restarted"
        case "run.nonfinite":
            return f"logged NaN or infinity for {_some(details['metrics'])}"
        case "run.diverged":
            step = "" if details.get("step") is None else f" at step {details['step']}"
            names = f", with NaN or infinity in {_some(details['metrics'])}" if details.get("metrics") else ""
            return f"diverged{step}{names}. Nothing is set to stop it or roll it back"
        case "run.rolled_back":
            to = "its start" if details["step"] is None else f"step {details['step']}"
            changes = [f"{key} = {json.dumps(new)[:60]}" for key, (_, new) in details["changes"].items()]
            return f"diverged, and was rolled back to {to}" + (f" with {_some(changes)}" if changes else "")
        case "run.alert":
            verb = {"info": "says", "warning": "warns", "error": "reports an error"}[details["level"]]
            said = ". ".join(escape(part).rstrip(".") for part in (details["title"], details["text"][:1000]) if part)
            return f"{verb}: {said}" + f" (the last of {details['count']:,})" * bool(details["count"] > 1)
        case "run.preempted":
            return "gave way to a job of higher priority, and is queued again"
        case _:
            score = f"{escape(details['metric'])} = {details['score']:.6g}"
            return f"has a new best checkpoint at step {details['step']}, with {score}"


def _some(names: Sequence[object]) -> str:
    return ", ".join(escape(str(name)) for name in names[:_NAMED]) + (" and others" if len(names) > _NAMED else "")


def _place(details: Mapping[str, Any]) -> str:
    """Where a stalled run was, as far as that is known."""
    ranks = details.get("ranks")
    place = f" at {escape(details['where'])}" if details.get("where") else ""
    return place + (f" on rank{'s' * (len(ranks) > 1)} {_some(ranks)}" if ranks else "")


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
