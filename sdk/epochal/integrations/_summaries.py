"""TensorBoard's `add_` methods, on a run. They take the arguments of torch's writer and of tensorboardX's."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import epochal
from epochal.integrations._buckets import as_edges
from epochal.integrations._common import fields, warn_once

_GRID_COLUMNS = 8
Write = Callable[["epochal.Run", str, Any], object]


class SummaryMethods(ABC):
    @abstractmethod
    def _write(self, write: Write, tag: str, step: Any, is_scalar: bool = False) -> None:
        """Call `write` with the run, the full name and the step, unless this rank does not write."""

    def _may_wait(self) -> bool:
        """Whether `_write` may put its call off, until the script has changed the values."""
        return False

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
        *,
        display_name: str | None = None,
        summary_description: str | None = None,
    ) -> None:
        """Log a value under `tag`."""
        self._write(lambda run, name, step: run.log({name: scalar_value}, step), str(tag), _whole(global_step), True)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log each value under `main_tag/KEY`."""
        self.add_scalar(main_tag, tag_scalar_dict, global_step)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None) -> None:
        """Log a text under `tag`."""
        self._write(lambda run, name, step: run.log_text(name, text_string, step), str(tag), _whole(global_step))

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image whose axes are in the order of `dataformats`."""
        with _dropping("image", tag):
            image = _grid(_pixels(img_tensor, dataformats.upper(), "NHWC"))
            self._write(partial(_log_image, image), str(tag), _whole(global_step))

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as one grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """Log a Matplotlib figure, or a list of them."""
        figures = {f"{tag}/{i}": one for i, one in enumerate(figure)} if isinstance(figure, list) else {tag: figure}
        for name, one in figures.items():
            self._write(partial(_log_image, one), str(name), _whole(global_step))
            if close and (manager := getattr(getattr(one, "canvas", None), "manager", None)):
                import matplotlib.pyplot

                matplotlib.pyplot.close(manager.canvas.figure)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log a histogram of a tensor or an array. `bins` counts only if it is a list of edges."""
        with _dropping("histogram", tag):
            edges = None
            if np.ndim(bins) == 1:
                values, edges = np.histogram(_array(values), _array(bins))
            elif self._may_wait():
                values = values.detach().to("cpu", copy=True) if hasattr(values, "detach") else copy.copy(values)
            self._write(partial(_log_histogram, values, edges), str(tag), _whole(global_step))

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a histogram that is binned already. `bucket_limits` has each bucket's right edge."""
        with _dropping("histogram", tag):
            edges, counts = as_edges(min, max, _array(bucket_limits), _array(bucket_counts))
            self._write(partial(_log_histogram, counts, edges), str(tag), _whole(global_step))

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: float | None = None,
        dataformats: str = "NTCHW",
    ) -> None:
        """Log a batch of videos, whose axes are in the order of `dataformats`."""
        with _dropping("video", tag):
            videos = _pixels(vid_tensor, dataformats.upper(), "NTHWC")
            frames = [[Image.fromarray(f[..., 0] if f.shape[2] == 1 else f) for f in video] for video in videos]
            self._write(partial(_log_video, frames, fps), str(tag), _whole(global_step))

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log a sound. As in TensorBoard, its samples are cut off at -1 and 1."""
        with _dropping("sound", tag):
            samples = _array(snd_tensor).squeeze().astype(np.float32).clip(-1, 1)
            self._write(partial(_log_audio, samples, sample_rate), str(tag), _whole(global_step))

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: object = None,
        run_name: str | None = None,
        global_step: Any = None,
        *,
        name: str | None = None,
    ) -> None:
        """The config has the latest values. The text keeps each call's, for a script that makes several."""
        config = fields(hparam_dict)
        self.add_text("hparams", json.dumps({str(key): value for key, value in config.items()}, default=str))
        self._write(lambda run, *_: run.update_config(config), "", None)
        for tag, value in (metric_dict or {}).items():
            self.add_scalar(tag, value, global_step)

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda *_, **__: warn_once(f"SummaryWriter.{name} is not supported, so its calls record nothing.")


def _log_image(image: Any, run: "epochal.Run", name: str, step: Any) -> None:
    run.log_image(name, image, step)


def _log_histogram(values: Any, edges: Any, run: "epochal.Run", name: str, step: Any) -> None:
    run.log_histogram(name, values, step, edges=edges)


def _log_video(videos: Any, fps: float, run: "epochal.Run", name: str, step: Any) -> None:
    run.log_video(name, videos, step, fps=fps)


def _log_audio(samples: Any, sample_rate: int, run: "epochal.Run", name: str, step: Any) -> None:
    run.log_audio(name, samples, step, sample_rate=sample_rate)


@contextmanager
def _dropping(what: str, tag: str) -> Iterator[None]:
    try:
        yield
    except epochal.EpochalError:
        raise
    except (TypeError, ValueError) as error:
        warn_once(f"Dropped the {what} {tag!r}: {error}.")


def _whole(step: Any) -> Any:
    """TensorBoard cuts off a step's fraction. Anything that is no number is left for `log` to name."""
    if step is not None and type(step) is not int:
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            return int(step)
    return step


def _array(values: Any) -> Any:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    return np.asarray(values)


def _pixels(values: Any, axes: str, order: str) -> Any:
    """A copy as bytes, with its axes in `order`, which ends in HWC."""
    pixels = _array(values)
    if len(set(axes)) != len(axes) or not {"H", "W"} <= set(axes) <= set(order) or pixels.ndim != len(axes):
        raise ValueError(f"its shape {pixels.shape} does not fit dataformats={axes!r}")
    for missing in sorted(set(order) - set(axes)):
        pixels, axes = pixels[..., None], axes + missing
    pixels = pixels.transpose([axes.index(axis) for axis in order])
    height, width, channels = pixels.shape[-3:]
    if not pixels.size or channels not in (1, 3, 4):
        raise ValueError(f"it has {channels} channels of {height} by {width}. Check dataformats")
    if pixels.dtype != np.uint8:  # TensorBoard takes all else to run from 0 to 1, and cuts off the rest.
        pixels = np.nan_to_num(pixels.astype(np.float32).clip(0, 1) * 255)
    return pixels.astype(np.uint8)


def _grid(images: Any) -> Any:
    count, height, width, channels = images.shape
    columns = min(count, _GRID_COLUMNS)
    grid = np.pad(images, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    return grid.reshape(-1, columns, height, width, channels).swapaxes(1, 2).reshape(-1, columns * width, channels)
