"""Training in rounds: collect, update, perhaps clear the buffer, and step the schedule."""

from collections.abc import Callable, Iterator, Mapping

from torch.optim.lr_scheduler import LRScheduler

from epochal_worker.training.replay import Replay


class Rounds:
    """`run` pauses after each whole round, which is the moment to log, evaluate and save."""

    def __init__(self, rounds: int, updates_per_round: int, first_updates: int | None = None) -> None:
        self._rounds, self._later = rounds, updates_per_round
        self._first = updates_per_round if first_updates is None else first_updates
        if min(rounds, self._later, self._first) < 0:
            raise ValueError("The numbers of rounds and of updates cannot be negative.")
        self.round = 0
        """Rounds completed so far."""
        self.updates = 0
        """Updates begun so far."""

    def run(
        self,
        collect: Callable[[], object],
        update: Callable[[], object],
        *,
        clear: Replay | None = None,
        scheduler: LRScheduler | None = None,
    ) -> Iterator[int]:
        """Yields the number of each round as it ends, from 1."""
        while self.round < self._rounds:
            collect()
            for _ in range(self._later if self.round else self._first):
                self.updates += 1
                update()
            if clear is not None:
                clear.clear()
            if scheduler is not None:
                scheduler.step()
            self.round += 1
            yield self.round

    def state_dict(self) -> dict[str, int]:
        return {"round": self.round, "updates": self.updates}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.round, self.updates = state["round"], state["updates"]
