"""Takes the place of `import wandb`, with W&B's calls and their meanings. It needs nothing of W&B's."""

import os as _os
import secrets as _secrets
import sys as _sys
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace as _Namespace
from typing import TYPE_CHECKING, Any

from epochal import EpochalError as Error
from epochal import Run as _SdkRun  # noqa: F401  It loads the SDK and NumPy in the quickest way.
from epochal import UnreachableError as CommError
from epochal import UsageError
from epochal.integrations import _common
from epochal.integrations.wandb import _config, _lacking, _options, _starting
from epochal.integrations.wandb._artifact import Artifact
from epochal.integrations.wandb._config import Config
from epochal.integrations.wandb._files import fetch as _fetch
from epochal.integrations.wandb._media import Audio, Histogram, Html, Image, Video
from epochal.integrations.wandb._media import Unrecorded as _Unrecorded
from epochal.integrations.wandb._options import Settings
from epochal.integrations.wandb._run import AlertLevel, Run
from epochal.integrations.wandb._table import Plots as _Plots
from epochal.integrations.wandb._table import Table

__all__ = [
    "AlertLevel",
    "Artifact",
    "Audio",
    "CommError",
    "Config",
    "Error",
    "Histogram",
    "Html",
    "Image",
    "Run",
    "Settings",
    "Table",
    "UsageError",
    "Video",
    "alert",
    "config",
    "define_metric",
    "finish",
    "init",
    "log",
    "log_artifact",
    "log_model",
    "login",
    "restore",
    "run",
    "save",
    "summary",
    "unwatch",
    "use_artifact",
    "use_model",
    "watch",
]
__version__ = "0.32.0"
"""The release of W&B's client whose behaviour this follows."""

run: Run | None = None
config: Any = _config.NoConfig("config")
summary: Any = _config.NoConfig("summary")
_open: list[Run] = []
_SDK_ARGUMENTS = ("policy", "save_every", "strict", "distributed")


def init(
    entity: str | None = None,
    project: str | None = None,
    dir: str | _os.PathLike[str] | None = None,
    id: str | None = None,
    name: str | None = None,
    notes: str | None = None,
    tags: Sequence[str] | None = None,
    config: Any = None,
    *,
    config_exclude_keys: Sequence[str] | None = None,
    config_include_keys: Sequence[str] | None = None,
    allow_val_change: bool | None = None,
    group: str | None = None,
    job_type: str | None = None,
    mode: str | None = None,
    reinit: bool | str | None = None,
    resume: bool | str | None = None,
    resume_from: str | None = None,
    fork_from: str | None = None,
    sync_tensorboard: bool | None = None,
    tensorboard: bool | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    **others: Any,
) -> Run:
    """Start a run, or go on with one. It also takes `policy`, `save_every`, `strict` and `distributed`."""
    options = _options.read(locals() | {"sync_tensorboard": sync_tensorboard or tensorboard}, settings)
    extras = {key: others.pop(key) for key in _SDK_ARGUMENTS if key in others}
    _lacking.ignore_arguments("wandb.init", others)
    earlier = [one for one in _open if not one._history.is_copy]
    # `epochal.init` finishes the earlier runs, and can tell whether an exception has left one.
    finishes = options.reinit == "finish_previous" or (options.reinit == "default" and "ipykernel" in _sys.modules)
    for one in earlier if finishes else ():
        if one.disabled:  # The SDK keeps no list of these.
            one.finish()
    if earlier and not finishes and options.reinit != "create_new":
        if options.resume == "must":
            raise UsageError(f"Run {earlier[-1].id} is still open. Finish it before resuming another.")
        _common.warn_once(
            f"Run {earlier[-1].id} is still open, so wandb.init returns it. Pass reinit=True for a new one."
        )
        return earlier[-1]
    if config_exclude_keys or config_include_keys:
        config = _config.parse_config(config, config_exclude_keys, config_include_keys)
    made = _starting.start(options, config, bool(allow_val_change), extras)
    _open.append(made)
    made._run.before_finish(lambda _: _forget(made))
    if options.reinit != "create_new":
        globals().update(run=made, config=made.config, summary=made.summary)
    return made


def _forget(ended: Run) -> None:
    _open.remove(ended)
    if run is ended:
        globals().update(run=None, config=_config.NoConfig("config"), summary=_config.NoConfig("summary"))


def _current(call: str) -> Run:
    if run is None:
        _lacking.name_real_client()
        raise UsageError(f"Call wandb.init() before wandb.{call}().")
    return run


def log(data: Mapping[str, Any], step: int | None = None, commit: bool | None = None, **lacking: Any) -> None:
    """Add values to the row of the current step, or of `step`. Without a step, the row is then committed."""
    if lacking:
        _lacking.ignore_arguments("wandb.log", lacking)
    (run or _current("log"))._history.log(data, step, commit)


def _of_current_run(name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        return getattr(_current(name), name)(*arguments, **named)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = getattr(Run, name).__doc__
    return call


alert = _of_current_run("alert")
define_metric = _of_current_run("define_metric")
link_model = _of_current_run("link_model")
log_artifact = _of_current_run("log_artifact")
log_model = _of_current_run("log_model")
mark_preempting = _of_current_run("mark_preempting")
pin_config_keys = _of_current_run("pin_config_keys")
save = _of_current_run("save")
unwatch = _of_current_run("unwatch")
use_artifact = _of_current_run("use_artifact")
use_model = _of_current_run("use_model")
watch = _of_current_run("watch")


def restore(name: str, run_path: str | None = None, replace: bool = False, root: str | None = None) -> Any:
    """Download a file that `save` has stored in the current run, or in `PROJECT/ID`, and return it opened."""
    if run_path and run is None:
        return _fetch(name, run_path, replace, root or ".")
    return _current("restore").restore(name, run_path, replace, root)


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    """End the current run, if there is one."""
    if run:
        run.finish(exit_code)


def teardown(exit_code: int | None = None) -> None:
    """End all runs."""
    for one in _open[::-1]:
        one.finish(exit_code)


def login(*_: Any, **__: Any) -> bool:
    """Contact nobody, and use no key. Epochal's token comes from `epochal login` or `EPOCHAL_TOKEN`."""
    return True


def _generate_id(length: int = 8) -> str:
    return "".join(_secrets.choice("abcdefghijklmnopqrstuvwxyz0123456789") for _ in range(length))


def _say(text: str = "", *_: Any, **__: Any) -> None:
    print(f"epochal: {text}", file=_sys.stderr)


class _Module(_Namespace):
    def __getattr__(self, name: str) -> Any:
        _lacking.refuse(f"{vars(self).get('__name__')}.{name}")


join = finish
termlog = termwarn = termerror = _say
plot = _Plots()
errors = _Module(__name__="wandb.errors", Error=Error, UsageError=UsageError, CommError=CommError)
util = _Module(__name__="wandb.util", generate_id=_generate_id)
helper = _Module(__name__="wandb.helper", parse_config=_config.parse_config)
wandb_run = _Module(__name__="wandb.wandb_run", Run=Run)
sdk = _Module(__name__="wandb.sdk", wandb_run=wandb_run, Config=Config, Settings=Settings, Artifact=Artifact)
data_types = _Module(
    __name__="wandb.data_types", Audio=Audio, Histogram=Histogram, Html=Html, Image=Image, Table=Table, Video=Video
)

_UNSHOWN = ("Classes", "EvalTable", "Graph", "JoinedTable", "Molecule", "Object3D", "Plotly", "plot_table", "visualize")
_HARMLESS = ("require", "setup", "sagemaker_auth", "ensure_configured")
_REMEDIES = {
    "Api": "Read runs with epochal.Client().",
    "sweep": "Use `epochal sweep`, whose trials get their settings in wandb.config.",
    "agent": "Use `epochal sweep`, whose trials get their settings in wandb.config.",
    "tensorboard": "Pass sync_tensorboard=True to wandb.init.",
}

if not TYPE_CHECKING:  # A type checker would take this to mean that any name exists.

    def __getattr__(name: str) -> Any:
        if name not in _UNSHOWN + _HARMLESS:
            _lacking.refuse(f"wandb.{name}", _REMEDIES.get(name, ""))
        return type(name, (_Unrecorded,), {}) if name in _UNSHOWN else _lacking.ignored_call(f"wandb.{name}")
