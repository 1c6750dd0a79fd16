"""How the checkpoint that rank 0 has chosen reaches the other ranks."""

import os
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from epochal import _home
from epochal._client.checkpoint import Checkpoint
from epochal._errors import CheckpointError, EpochalError, RankError
from epochal._tracking.ranks.leader import Alone, Leader
from epochal._tracking.ranks.link import Message, pack_error, unpack_error
from epochal._tracking.ranks.member import Member
from epochal._tracking.ranks.world import host_name
from epochal._transport import Transport
from epochal.protocol import checkpoints as wire
from epochal.protocol.files import check_path


def share(
    ranks: Alone | Leader, checkpoint: Checkpoint, folder: Path, paths: Collection[str], parts: list[str] | None
) -> None:
    """Inside a meeting, hand over verified files. Returns once every rank has loaded them, or raises its error.

    So all load the same checkpoint, it is downloaded once, and no other rank needs a token or a way to the server.
    """
    if isinstance(ranks, Alone):
        return
    sizes = {file.path: file.size for file in checkpoint._info.files if file.path in paths}
    where = {"host": host_name(), "folder": str(folder.absolute()), "sizes": sizes}
    ranks.tell({"value": {**where, "checkpoint": checkpoint._info.model_dump_json(), "parts": parts}})
    for rank, wants_bytes in ranks.gather("fetch").items():
        ranks.links[rank].send({"value": None})
        for path in sizes if wants_bytes else ():
            ranks.links[rank].send_file(folder / path)
    for failure in ranks.gather("loaded").values():
        if failure:
            raise unpack_error(failure)


def accept(member: Member, call: str, load: Callable[[Checkpoint, Path, list[str] | None], None]) -> Checkpoint | None:
    """Load what rank 0 shares in `call`, if anything."""
    if (offered := member.ask(call)) is None:
        return None
    url, info = member.welcome["url"], wire.Checkpoint.model_validate_json(offered["checkpoint"])
    checkpoint = Checkpoint(Transport(url) if url else None, info, member.welcome["id"])
    with ExitStack() as stack:
        folder = _fetch(member, offered, stack)
        try:
            load(checkpoint, folder, offered["parts"])
        except Exception as error:
            # A more exact class would have rank 0 try an older checkpoint, while this rank has given up.
            told = CheckpointError(error) if isinstance(error, CheckpointError) else error
            with suppress(EpochalError):  # The answer is this error, or another rank's.
                member.ask("loaded", pack_error(told, member.rank))
            raise
    member.ask("loaded")
    return checkpoint


def _fetch(member: Member, offered: Message, stack: ExitStack) -> Path:
    folder, sizes = Path(offered["folder"]), offered["sizes"]
    is_here = offered["host"] == host_name() and all(os.access(folder / path, os.R_OK) for path in sizes)
    member.ask("fetch", not is_here)
    if is_here:
        return folder
    scratch = _home.home() / "tmp"
    try:
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)))
        for path, size in sizes.items():
            target = folder / check_path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as out:
                member.link.receive_file(size, out)
    except OSError as error:
        problem = f"Cannot copy the checkpoint from rank 0 to {scratch}: {error}."
        member.leave(problem)  # The rest of the bytes are still on their way, so nothing more can be said.
        raise (RankError if isinstance(error, ConnectionError) else CheckpointError)(problem) from None
    return folder
