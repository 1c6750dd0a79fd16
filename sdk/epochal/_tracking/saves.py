"""A process's share in saving: all of it, what rank 0 asks of it, or none."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from epochal import _cuda
from epochal._errors import CheckpointError, EpochalError, RankError, UsageError
from epochal._job import JobFolder
from epochal._settings import Settings
from epochal._state import describing, layouts, loading, planning, snapshot
from epochal._tracking.attempt import AttemptOutput
from epochal._tracking.points import Points, read_step
from epochal._tracking.ranks import folders
from epochal._tracking.ranks.contributor import Contributor
from epochal._tracking.ranks.folders import Freshness
from epochal._tracking.ranks.leader import Leader
from epochal._tracking.ranks.link import Message, pack_error, unpack_error
from epochal._tracking.ranks.member import Member
from epochal._tracking.ranks.peers import Offer
from epochal.protocol import limits
from epochal.protocol.base import without_controls

Metrics = Mapping[str, Any] | None
_MOST_METRICS = 10_000


class OwnSaves:
    """Each call is a meeting of all ranks, so that an error here is raised on the others too."""

    def __init__(self, output: AttemptOutput, freshness: Freshness) -> None:
        self._output, self._saver = output, output.saver
        self._freshness, self._timeout = freshness, Settings().rank_timeout
        self._structures: dict[int, Any] = {}
        self._planned: tuple[object, Any] = None, None
        """What the last plan was made from, and this rank's part of it. The others keep theirs."""

    def save(self, state: Mapping[str, Any], step: int, metrics: Metrics, interim: bool) -> None:
        own: describing.Description | Exception
        try:
            # All ranks do this before they meet, since a part's `state_dict` may need them all.
            loading.check_state(state)
            own = describing.describe(state)
        except Exception as error:
            own = error
        with self._output.ranks.meet("save") as meeting:
            self._structures |= {
                rank: said["structure"] for rank, said in meeting.values.items() if "structure" in said
            }
            if isinstance(own, Exception):
                raise own
            self._save(step, metrics, partial(self._save_state, own, meeting.values, interim=interim))

    def save_files(
        self, path: str | PathLike[str], step: int, metrics: Metrics, export: bool | None, stage: int, interim: bool
    ) -> None:
        with self._output.ranks.meet("save_files") as meeting:
            _check_files(export, stage)
            save = partial(
                self._save_files, Path(path), list(meeting.values), export=export, stage=stage, interim=interim
            )
            self._save(step, metrics, save)

    def _save(self, step: int, metrics: Metrics, save: Callable[..., None]) -> None:
        number, scores = _read(self._output.points, step, metrics)
        earlier = self._saver.take_failure() or self._output.store_failure()
        save(step=number, metrics=scores)
        if self._output.spool.meta.parent:  # A pool may kill this process as soon as its task returns.
            self._saver.wait()
        if earlier:
            raise earlier

    def _save_state(self, own: describing.Description, others: dict[int, Message], **fields: Any) -> None:
        ranks = self._output.ranks
        _raise_first(others)
        with self._saver.reserve(list(others)) as staged:
            everyone: dict[int, Message] = {0: {"key": own.key, "values": own.values}, **others}
            self._structures[0] = own.structure
            values = [everyone[rank]["values"] if rank in everyone else None for rank in range(max(everyone) + 1)]
            plan, news = self._plan(everyone, planning.may_share(values))
            for rank, link in ranks.links.items() if isinstance(ranks, Leader) else ():
                link.send({"value": {"key": staged.key, "step": fields["step"], **news.get(rank, {})}})
            try:
                taken = snapshot.capture(own, plan, self._saver.buffers, self._output.config.saved, values)
            except Exception:
                ranks.gather("captured", self._timeout)  # So that the ranks stay in step.
                raise
            try:
                answers = ranks.gather("captured", self._timeout)
                _raise_first(answers)
                if gone := others.keys() - answers.keys():
                    raise RankError(f"Rank {min(gone)} left in the middle of save.")
            except BaseException:
                taken.release()
                raise
            offers = {rank: Offer(**said["offer"]) for rank, said in answers.items() if said["offer"]}
            parts = [without_controls(name)[:200] for name in taken.parts][: limits.CHECKPOINT_FILES]
            self._saver.save(staged, taken, offers, parts=parts, **fields)

    def _plan(self, everyone: dict[int, Message], share: bool) -> tuple[Any, dict[int, Message]]:
        """Also returns what to tell each rank, if the plan is new."""
        basis = share, {rank: said["key"] for rank, said in everyone.items()}
        if basis == self._planned[0]:
            return self._planned[1], {}
        structures = [self._structures[rank] if rank in everyone else None for rank in range(max(everyone) + 1)]
        plans = planning.plan(structures, share)
        self._planned = basis, plans[0]
        return plans[0], {rank: {"plan": plans[rank]} for rank in everyone}

    def _save_files(self, source: Path, others: list[int], **fields: Any) -> None:
        try:
            with self._saver.reserve(others) as staged:
                listed = folders.list_files(source)
                own, offers = self._share_out(listed, source.is_dir())
                self._saver.save_files(staged, own, offers, **fields)
        except (OSError, ValueError, CheckpointError) as error:
            raise CheckpointError(f"Cannot save {source}: {str(error).rstrip('.')}.") from None
        if job := JobFolder.of_this_process():
            job.note_checkpointed(own.values())

    def _share_out(self, listed: dict[str, Path], is_folder: bool) -> tuple[dict[str, Path], dict[int, Offer]]:
        """Find what the ranks of other hosts have put in their folders, and who gives each file."""
        ranks, answers = self._output.ranks, dict[int, Message]()
        if is_folder and ranks.has_several_disks:
            ranks.tell({"value": {"list": True}})
            answers = ranks.gather("listed", self._timeout)
        for rank, said in answers.items():
            if "error" in said:
                raise ValueError(f"on rank {rank}, {said['error']}")
        found = {0: self._freshness.listing(listed)} | {rank: said["files"] for rank, said in answers.items()}
        owners = folders.owners(found)
        own = {name: path for name, path in listed.items() if not owners[name]}
        names = list(owners)
        if is_folder:
            names = layouts.current({name: found[rank][name][1] for name, rank in owners.items()}, own)
        if not 0 < len(names) <= limits.CHECKPOINT_FILES:
            raise ValueError(folders.TOO_MANY if names else "the folder has no files")
        given: dict[int, list[str]] = {}
        for name in sorted(names):
            given.setdefault(owners[name], []).append(name)
        return {name: own[name] for name in given.pop(0, ())}, {
            rank: Offer(**answers[rank]["offer"] | {"names": some, "size": sum(found[rank][n][0] for n in some)})
            for rank, some in given.items()
        }


def _raise_first(answers: Mapping[int, Message]) -> None:
    for rank in sorted(answers):
        if error := answers[rank].get("error"):
            raise unpack_error(error)


class SharedSaves:
    """On every rank but 0. It tells rank 0 what it has, and takes a copy of its share of that."""

    def __init__(self, member: Member, contributor: Contributor | None, freshness: Freshness) -> None:
        """There is no `contributor` if rank 0 had ended before this rank came."""
        self._member, self._contributor, self._freshness = member, contributor, freshness
        self._buffers = snapshot.Buffers()
        self._told: str | None = None
        self._plan: Any = None

    def save(self, state: Mapping[str, Any], *_: object) -> None:
        try:
            own = describing.describe(state, self._member.rank)
        except Exception as error:
            self._member.ask("save", self._pack(error))
            raise
        said = {"key": own.key, "values": own.values} | ({} if own.key == self._told else {"structure": own.structure})
        self._told = own.key
        order = self._member.ask("save", said)
        self._plan = order.get("plan", self._plan)
        assert self._contributor
        with self._contributor.saving():
            try:
                taken = snapshot.capture(own, self._plan, self._buffers)
                offer = self._contributor.hold(order["key"], order["step"], taken)
            except Exception as error:
                self._member.ask("captured", self._pack(error))
                raise
            self._member.ask("captured", {"offer": offer and offer.model_dump()})

    def _pack(self, error: Exception) -> Message:
        known = error if isinstance(error, EpochalError) else CheckpointError(f"{type(error).__name__}: {error}")
        return {"error": pack_error(known, self._member.rank)}

    def save_files(self, path: object, *_: object) -> None:
        if not self._member.ask("save_files"):
            return
        assert self._contributor
        source = Path(path) if isinstance(path, str | PathLike) else None
        try:
            files = self._contributor.listed = folders.list_files(source) if source and source.is_dir() else {}
            offer = self._contributor.offer(0).model_dump() if files else None
            answer: Message = {"files": self._freshness.listing(files), "offer": offer}
        except (OSError, ValueError, EpochalError) as error:
            files, answer = {}, {"error": str(error)}
        with self._contributor.saving():
            self._member.ask("listed", answer)
        if files and (job := JobFolder.of_this_process()):
            job.note_checkpointed(files.values())


class NoSaves:
    """It checks the arguments, so that a script that works without tracking also works with it."""

    def __init__(self, points: Points, refusal: str = "") -> None:
        self._points, self._refusal = points, refusal

    def save(self, state: Mapping[str, Any], step: int, metrics: Metrics, interim: bool) -> None:
        loading.check_state(state)
        self.save_files(None, step, metrics, None, 0, interim)

    def save_files(
        self, path: object, step: int, metrics: Metrics, export: bool | None, stage: int, interim: bool
    ) -> None:
        _check_files(export, stage)
        _read(self._points, step, metrics)
        if self._refusal:
            raise UsageError(self._refusal)


Saves = OwnSaves | SharedSaves | NoSaves


def _check_files(export: object, stage: object) -> None:
    if type(stage) is not int or not 0 <= stage < 2**31 or not isinstance(export, bool | None):
        raise UsageError("stage is a whole number from 0 up, and export is True, False or None.")


def _read(points: Points, step: object, metrics: Metrics) -> tuple[int, dict[str, float]]:
    try:
        number = read_step(step)
    except ValueError as error:
        raise UsageError(f"Cannot save: {error}.") from None
    if not isinstance(metrics, Mapping | None):
        raise UsageError(f"metrics must be a dict of names and numbers, not {type(metrics).__name__}.")
    given = points.read(metrics or {})
    _cuda.await_values()
    if len(given) > _MOST_METRICS:
        raise UsageError(f"A checkpoint has at most {_MOST_METRICS:,} metrics. Pass the others to log.")
    return number, {name: float(value) for name, value in given.items()}
