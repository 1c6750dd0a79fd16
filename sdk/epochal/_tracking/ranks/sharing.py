"""How all ranks load the checkpoint that rank 0 has chosen: all prepare, and only then does any change anything.

Each takes a blob from its host's disk, or else from the server with its own token, or else from rank 0.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from epochal import _blobs, _home
from epochal._client import reading
from epochal._client.checkpoint import Checkpoint
from epochal._client.filling import Filling, Order, concluding, fill
from epochal._client.reading import Get, Wanted
from epochal._copies import Copies
from epochal._errors import DamagedError, EpochalError, MissingPartError
from epochal._settings import Settings
from epochal._state import loading
from epochal._tracking.ranks.leader import Alone, Leader
from epochal._tracking.ranks.link import Message, pack_error
from epochal._tracking.ranks.member import Member
from epochal._tracking.ranks.neighbours import Neighbours
from epochal._tracking.ranks.relay import Relay, Uplink
from epochal._tracking.ranks.world import host_name
from epochal._transport import Transport
from epochal.protocol import checkpoints as wire
from epochal.protocol.files import FileSpec

_DETOUR_SECONDS = 30
"""For how long a rank that has not reached the server goes through rank 0 before it tries again."""


def share(
    ranks: Alone | Leader, hosts: Mapping[int, str], filling: Filling, checkpoint: Checkpoint, parts: list[str] | None
) -> None:
    """Inside a meeting, to which the others have brought their `hosts`. Raises the error of any rank."""
    files, fetch = checkpoint._list(), checkpoint._fetch
    order, on_disk = Order(files, parts, ranks.size), checkpoint._on_disk(files)
    if isinstance(ranks, Alone) or not ranks.links:
        fill(filling, order, reading.disk_first(on_disk, fetch))
        return
    hosts = {0: _host(), **hosts}
    sizes = Counter(hosts.values())
    offer = {
        "checkpoint": checkpoint._info.model_dump_json(),
        "files": [file.model_dump() for file in files],
        "staged": checkpoint._staged and str(checkpoint._staged),
        "order": [parts, order.world_size, order.key],
    }
    seats = {rank: {"host": list(sizes).index(host), "neighbours": sizes[host]} for rank, host in hosts.items()}
    with (
        concluding(filling),
        closing(_neighbours(checkpoint, fetch, order, seats[0])) as neighbours,
        closing(Relay(ranks, reading.disk_first(on_disk, fetch))) as relay,
    ):
        get = relay.watched(reading.disk_first(on_disk, neighbours.get))
        offers = {rank: offer | seat for rank, seat in seats.items()}
        ready = _agreed(relay.together(offers, lambda: filling.prepare(order, get)))
        loading.check_left_out([own["left_out"] for own in ready.values()])
        readers = _count_readers(hosts, {rank: own["blobs"] for rank, own in ready.items()})
        neighbours.readers = readers[0]
        _agreed(relay.together({rank: {"readers": own} for rank, own in readers.items()}, filling.apply))


def _agreed(results: dict[int, Any]) -> dict[int, Any]:
    """An error that an older checkpoint would not mend comes first."""
    if errors := [result for result in results.values() if isinstance(result, Exception)]:
        raise min(errors, key=lambda error: isinstance(error, DamagedError | MissingPartError))
    return results


def _count_readers(hosts: Mapping[int, str], needs: Mapping[int, list[str]]) -> dict[int, dict[str, int]]:
    counts = defaultdict[str, Counter[str]](Counter)
    for rank, blobs in needs.items():
        counts[hosts[rank]].update(blobs)
    return {rank: {blob: n for blob in blobs if (n := counts[hosts[rank]][blob]) > 1} for rank, blobs in needs.items()}


def accept(member: Member, call: str, filling: Filling) -> Checkpoint | None:
    """Load what rank 0 offers in `call`, if anything. After damage it offers the checkpoint before."""
    order, uplink = member.ask(call, _host()), Uplink(member)
    checkpoint, neighbours, failure = None, None, None
    try:
        while order:
            try:
                if neighbours and "readers" in order:
                    neighbours.readers = order["readers"]
                    filling.apply()
                    report: tuple[str, Any] = "done", None
                else:
                    if neighbours:
                        neighbours.close()
                        filling.conclude(DamagedError())
                    checkpoint, own, get, neighbours = _take(member, uplink, order)
                    report = "done", filling.prepare(own, get)
                failure = None
            except Exception as error:
                failure, report = error, ("failed", pack_error(error, member.rank))
            order = uplink.ask(*report)
    except EpochalError as error:
        filling.conclude(error)
        raise error from failure
    finally:
        if neighbours:
            neighbours.close()
    return checkpoint


def _take(member: Member, uplink: Uplink, offer: Message) -> tuple[Checkpoint, Order, Get, Neighbours]:
    url, info = member.welcome["url"], wire.Checkpoint.model_validate_json(offer["checkpoint"])
    transport = Transport(Settings().url or url) if url else None
    checkpoint = Checkpoint(transport, info, member.welcome["id"])
    checkpoint._staged = offer["staged"] and Path(offer["staged"])
    order = Order([FileSpec.model_validate(file) for file in offer["files"]], *offer["order"])
    on_disk = checkpoint._on_disk(order.files)
    fetch: Get = uplink.get
    if transport and transport.token:
        _blobs.expect(transport, checkpoint._address, order.files)
        fetch = _own_way_first(checkpoint, uplink.get)
    neighbours = _neighbours(checkpoint, fetch, order, offer)
    return checkpoint, order, uplink.watched(reading.disk_first(on_disk, neighbours.get)), neighbours


def _own_way_first(checkpoint: Checkpoint, through_rank_0: Get) -> Get:
    """Rank 0 is the one to wait out an outage. Its host's copy may also have a blob that the server has lost."""
    is_open, closed_until = False, 0.0

    def get(wanted: Wanted) -> None:
        nonlocal is_open, closed_until
        if time.monotonic() >= closed_until:
            try:
                if not is_open:  # A fetch would keep trying for a while.
                    checkpoint._server().call("GET", checkpoint._address, timeout=5)
                    is_open = True
                return checkpoint._fetch(wanted)
            except EpochalError:
                is_open, closed_until = False, time.monotonic() + _DETOUR_SECONDS
        return through_rank_0(wanted)

    return get


def _neighbours(checkpoint: Checkpoint, fetch: Get, order: Order, seat: Message) -> Neighbours:
    return Neighbours(fetch, Copies().scratch(checkpoint.run, f"{order.key}-{seat['host']}"), seat["neighbours"])


def _host() -> str:
    return f"{host_name()} {_home.home()}"
