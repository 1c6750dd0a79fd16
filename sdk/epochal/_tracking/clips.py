"""Marks a table's cell as a video or a sound."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from epochal._tracking import media_values as values
from epochal._tracking import sounds, videos


class Clip:
    def __init__(
        self, data: Any, split: Callable[[Any], list[Any]], encode: Callable[[Any], tuple[str, bytes | Path]]
    ) -> None:
        self._encoded: tuple[str, bytes] | str
        try:
            with values.explained():
                if len(items := split(data)) != 1:
                    raise ValueError(f"it holds {len(items)} clips. Mark each by itself, and put them in a list")
                values.check_bytes(*filter(values.is_file, items))
                name, content = encode(items[0])
            self._encoded = name, content if isinstance(content, bytes) else content.read_bytes()
        except (OSError, ValueError) as error:
            self._encoded = str(error)

    def _file(self) -> tuple[str, bytes]:
        if isinstance(self._encoded, str):
            raise ValueError(self._encoded)
        return self._encoded


class Video(Clip):
    """Marks a table's cell as a video. It is encoded at once, as an `Image` is.

    Args:
        data: One video, as `Writer.log_video` takes it.
        caption: One line that is shown with it.
        fps: Frames a second. A file keeps its own.
    """

    def __init__(self, data: Any, caption: str | None = None, *, fps: float = 10) -> None:
        super().__init__(data, videos.split, lambda video: videos.encode(video, fps))
        self.caption: str | None = caption
        """Its caption, if it has one."""


class Audio(Clip):
    """Marks a table's cell as a sound. It is encoded at once, as an `Image` is.

    Args:
        data: One sound, as `Writer.log_audio` takes it.
        caption: One line that is shown with it.
        sample_rate: Samples a second. Only a file needs none.
    """

    def __init__(self, data: Any, caption: str | None = None, *, sample_rate: float | None = None) -> None:
        super().__init__(data, sounds.split, lambda sound: sounds.encode(sound, sample_rate))
        self.caption: str | None = caption
        """Its caption, if it has one."""
