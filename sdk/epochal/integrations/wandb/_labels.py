"""What a run is called, and where it is."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import epochal
from epochal.integrations.wandb._lacking import Lacking
from epochal.integrations.wandb._options import Options


def folder_of(run_id: str, options: Options) -> Path:
    """It is the same for each start of a run, so that a script finds what it has left there."""
    root = Path(tempfile.gettempdir()) if options.mode == "disabled" else options.root
    return root / f"epochal-{run_id}"


class Labels(Lacking):
    sweep_id = None

    def __init__(self, run: "epochal.Run", options: Options) -> None:
        self._run, self._options = run, options
        self._folder = folder_of(run.id, options)
        self.id = run.id
        self.project = options.project or "default"
        self.entity = options.entity or ""
        self.group = options.group or ""
        self.job_type = options.job_type or ""
        self.path = "/".join(filter(None, (self.entity, self.project, self.id)))
        self.offline, self.disabled = options.mode == "offline", options.mode == "disabled"
        self.start_time = time.time()

    @property
    def name(self) -> str:
        """By default it is the id."""
        return self._options.name or self.id

    @name.setter
    def name(self, name: str) -> None:
        self._run.update(name=name)
        self._options.name = name

    @property
    def notes(self) -> str | None:
        return self._options.notes

    @notes.setter
    def notes(self, notes: str) -> None:
        self._run.update(notes=notes)
        self._options.notes = notes

    @property
    def tags(self) -> tuple[str, ...]:
        """Those that the script has given. To set them leaves the ones from a job or the dashboard."""
        return tuple(self._options.tags)

    @tags.setter
    def tags(self, tags: Sequence[str]) -> None:
        new = [tags] if isinstance(tags, str) else [str(tag) for tag in tags]
        self._run.update(add_tags=new, remove_tags=[tag for tag in self.tags if tag not in new])
        self._options.tags = new

    @property
    def dir(self) -> str:
        """A folder whose files are stored when the run ends."""
        with suppress(OSError):  # The script may only print it.
            (self._folder / "files").mkdir(parents=True, exist_ok=True)
        return str(self._folder / "files")

    @property
    def url(self) -> str | None:
        """The run's page in the dashboard."""
        return self._run.url

    @property
    def settings(self) -> SimpleNamespace:
        """The few of W&B's settings that scripts read."""
        known = {"run_id": self.id, "run_name": self.name, "project": self.project, "entity": self.entity}
        return SimpleNamespace(
            mode=self._options.mode, files_dir=str(self._folder / "files"), run_url=self.url, **known
        )

    def get_url(self) -> str | None:
        return self.url

    def project_name(self) -> str:
        return self.project

    def __repr__(self) -> str:
        return f"<wandb.Run {self.id}>"
