"""A run's events in plain words. Pure."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from epochal_server.accounting.histories import Told, number

_CAUSES = {
    "cancelled": "was cancelled",
    "diverged": "was stopped because it had diverged",
    "exception": "failed with an exception",
    "exit_code": "failed",
    "killed": "was killed",
    "lease_expired": "went silent and was given up",
    "node_failed": "lost a node",
    "out_of_memory": "ran out of memory",
    "peer_failed": "failed after another node did",
    "peer_stopped": "stopped with another node",
    "preempted": "was preempted",
    "process_died": "died without a word",
    "replaced": "was replaced by a newer one",
    "setup": "could not be set up",
    "signal": "crashed",
    "silent": "logged nothing for long and was given up",
    "stalled": "was stopped because it had stalled",
    "stopped": "was stopped",
    "time_limit": "reached its scheduler's time limit",
    "timeout": "reached its timeout",
    "undelivered": "could not deliver its records",
    "unreachable": "stopped because its nodes could not reach each other",
    "worker_died": "stopped because its worker died",
    "worker_disk": "stopped because its worker's disk failed",
    "secret": "was taken back, for lack of a stored secret",
    "worker_stopped": "stopped with its worker",
}
_ENDS = {"finished": "The run finished", "failed": "The run failed", "cancelled": "The run was cancelled"}
_NOTABLE = ("stalled", "progressing", "rolled_back", "preempting", "host_set_aside", "revived")
_MOST_NAMED = 4


def is_notable(event: Told) -> bool:
    if event.kind in ("stopped", "node_stopped"):
        return event.details["outcome"] in ("failed", "interrupted") and event.details["cause"] != "peer_stopped"
    if event.kind == "alert":
        return bool(event.details["level"] != "info")
    return event.kind in _NOTABLE or (event.kind == "diverged" and "confirmed" in event.details)


def describe(event: Told, names: Mapping[str, str]) -> str:
    """`names` has those of other runs that the reader may know of, by id."""
    details, attempt = event.details, f"Attempt {event.attempt}"
    match event.kind:
        case "queued":
            return "Queued again." if event.attempt else "Queued."
        case "assigned":
            return f"The worker {details['worker']} handed it to its scheduler."
        case "started":
            return f"{attempt} started{_on(details['host'])}."
        case "revived":
            return f"{attempt} was heard from again, and goes on."
        case "working":
            return "Set-up ended."
        case "restored":
            return f"Restored the checkpoint of step {details['step']:,}."
        case "stalled":
            return _stall(details)
        case "progressing":
            return f"It went on by itself after {duration(number(details.get('seconds')))}."
        case "diverged" if details.get("confirmed"):
            return f"Diverged. {details['reason']}"
        case "diverged":
            verb = "were" if details["metrics"][1:] else "was"
            return f"At step {details['step']:,}, {_listed(details['metrics'])} {verb} first not finite."
        case "rolled_back":
            to = "the start" if details["step"] is None else f"the checkpoint of step {details['step']:,}"
            changes = [f"{key} from {json.dumps(a)} to {json.dumps(b)}" for key, (a, b) in details["changes"].items()]
            return f"Rolled back to {to}{f', and changed {_listed(changes)}' if changes else ''}."
        case "preempting":
            why = "for which its room was reserved" if details.get("reserved") else "which has a higher priority"
            return f"Told to save and give way to {names.get(details['by'], 'a job')}, {why}."
        case "host_set_aside":
            return f"The host {details['host']} was set aside, because {details['reason']}."
        case "alert":
            kind = {"info": "Alert", "warning": "Warning", "error": "Error"}[details["level"]]
            said = ". ".join(part.rstrip(".") for part in (details["title"], details["text"]) if part)
            return f"{kind}: {said}." + f" It is the last of {details['count']:,}." * bool(details["count"] > 1)
        case "save_requested":
            return f"{details['user']} asked for a checkpoint."
        case "cancel_requested":
            return "Asked to stop."
        case "node_stopped":
            return f"Node {details['node']}{_on(details['host'])} {_end(details)}."
        case "stopped":
            return f"{attempt} {_end(details)}."
        case "ended":
            why = ", because a run before it did not finish" * (details["cause"] == "predecessor")
            return f"{_ENDS.get(details['status'], 'The run was lost')}{why}."
    return f"{event.kind.replace('_', ' ').capitalize()}."


def _end(details: Mapping[str, Any]) -> str:
    outcome, cause, code = details["outcome"], details["cause"], details["exit_code"]
    if outcome == "finished":
        return "finished"
    words = _CAUSES.get(cause) or ("failed" if outcome == "failed" else f"was {outcome}") + f" ({cause})" * bool(cause)
    return f"{words} with exit code {code}" if code and cause in ("exit_code", "signal") else words


def _stall(details: Mapping[str, Any]) -> str:
    text = f"Stalled for {duration(number(details.get('seconds')))}."
    differs, where = details.get("differs"), details.get("where")
    if not differs or not isinstance(differs, list):
        return f"{text} It was at {where}." if where else text
    ranks = f"Rank {differs[0]} was" if len(differs) == 1 else f"Ranks {_listed(differs)} were"
    return f"{text} {ranks} at {where}, unlike the others." if where else f"{text} {ranks} not where the others were."


def _on(host: str | None) -> str:
    return f" on {host}" if host else ""


def _listed(items: Sequence[object]) -> str:
    words = list(map(str, items))
    if len(words) > _MOST_NAMED:
        words[_MOST_NAMED - 1 :] = [f"{len(words) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
