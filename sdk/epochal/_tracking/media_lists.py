"""Turns one image, video or sound, or a list of them, into the files of one item."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from epochal import _masking
from epochal._spool.staging import LoggedFile
from epochal._tracking import media_values as values
from epochal._tracking.images import Image


def files(
    value: Any, caption: Any, split: Callable[[Any], list[Any]], encode: Callable[[Any], tuple[str, bytes | Path]]
) -> Iterator[LoggedFile]:
    """Every limit is checked before anything is encoded, and only one encoded file is held at a time."""
    with values.explained():
        items = split(value)
        values.check_bytes(*filter(values.is_file, items))
        captions = _captions(caption, len(items))
    for number, (item, given) in enumerate(zip(items, captions, strict=True)):
        try:
            with values.explained():
                name, content = encode(item)
        except ValueError as error:
            raise ValueError(f"item {number}: {error}" if len(items) > 1 else str(error)) from None
        name = name.replace(".", f"-{number}.") if len(items) > 1 else name
        text = item.caption if given is None and isinstance(item, Image) else given
        yield LoggedFile(name, content, None if text is None else _masking.mask(str(text)))


def _captions(caption: Any, count: int) -> list[Any]:
    caption = caption.tolist() if values.is_array(caption) else caption  # Such as a batch's labels.
    if not values.is_list(caption) or count == 1 != len(caption):
        return [caption] * count
    if len(caption) != count:
        raise ValueError(f"it has {count} items and {len(caption)} captions")
    return [each.tolist() if values.is_array(each) else each for each in caption]
