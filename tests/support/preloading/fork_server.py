"""Imports what one kind of program needs when it is first asked, and then forks for each stand-in that connects."""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import types
from contextlib import suppress
from pathlib import Path


def import_package(name):
    for module in pkgutil.iter_modules(importlib.import_module(name).__path__, f"{name}."):
        if module.name.endswith(("__main__", ".demo", ".integrations", ".probes", ".wandb")):
            continue
        (import_package if module.ispkg else importlib.import_module)(module.name)


def load(kind):
    import httpcore  # noqa: F401
    import numpy.random  # noqa: F401

    import_package("epochal")
    if kind == "epochal":
        import_package("epochal_server")
    else:
        import torch._dynamo  # noqa: F401
    if kind == "frameworks":
        import lightning  # noqa: F401
        import peft  # noqa: F401
        import pytorch_lightning  # noqa: F401
        from transformers import BertForSequenceClassification, Trainer  # noqa: F401
        from transformers.conversion_mapping import get_checkpoint_conversion_mapping

        get_checkpoint_conversion_mapping("bert")  # Else each script's first save compiles a thousand patterns.


def serve(kind, listener):
    """Returns a stand-in's request and streams in each fork. The server itself exits when its input ends."""
    if sys.stdin in select.select([sys.stdin, listener], [], [])[0]:
        os._exit(0)
    gc.disable()
    load(kind)
    gc.freeze()
    gc.enable()
    forks = {}
    while True:
        waiting = [sys.stdin, listener, *forks, *(connection for connection, _ in forks.values())]
        ready = select.select(waiting, [], [])[0]
        # A fork's descriptor is readable once it has ended, and a connection once its stand-in has.
        for descriptor, (connection, pid) in list(forks.items()):
            if sys.stdin in ready or descriptor in ready or connection in ready:
                os.kill(pid, signal.SIGKILL)
                with connection, suppress(ConnectionError):
                    connection.send(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(descriptor)
                del forks[descriptor]
        if sys.stdin in ready:
            os._exit(0)
        if listener in ready:
            connection, _ = listener.accept()
            _, streams, _, _ = socket.recv_fds(connection, 1, 3)
            with connection.makefile() as lines:
                request = lines.readline()
            if request.endswith("\n") and (pid := os.fork()) == 0:
                for descriptor, (other, _) in forks.items():
                    os.close(descriptor)
                    other.close()
                listener.close()
                connection.close()
                return json.loads(request), streams
            for stream in streams:
                os.close(stream)
            if request.endswith("\n"):
                forks[os.pidfd_open(pid)] = connection, pid
                with suppress(ConnectionError):
                    connection.send(b"%d\n" % pid)


def take_over(request, streams):
    os.setpgid(0, 0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["cwd"])
    added = [folder for folder in request["env"]["PYTHONPATH"].split(os.pathsep) if folder not in sys.path]
    sys.path[:0] = added
    names = {module.name for module in pkgutil.iter_modules(added)} - {"sitecustomize"}  # Every job has one.
    if hidden := tuple(names & sys.modules.keys()):
        # A test's own version of a library takes its place, also in the modules that have imported it.
        for name in [name for name in sys.modules if name.startswith((*hidden, "epochal"))]:
            del sys.modules[name]
    os.environ.clear()
    os.environ.update(request["env"])
    sys.executable, sys.orig_argv, tempfile.tempdir = request["python"], request["argv"], None
    sys.modules["numpy.random"].seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if hub := sys.modules.get("huggingface_hub.constants"):
        hub.HF_HUB_OFFLINE = "HF_HUB_OFFLINE" in os.environ


def run(arguments):
    """As `python ARGUMENTS` does."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    match arguments:
        case ["-m", module, *rest]:
            sys.path.insert(0, str(Path.cwd()))
            sys.argv = ["-m", *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", source, *rest]:
            sys.path.insert(0, "")
            sys.argv = ["-c", *rest]
            exec(compile(source, "<string>", "exec"), vars(main))
        case [script, *_]:
            path = Path(script).absolute()
            sys.path.insert(0, str(path.resolve().parent))
            sys.argv, main.__file__ = arguments, str(path)
            exec(compile(path.read_bytes(), path, "exec"), vars(main))


def leave(ending):
    """Exits as Python would after the program's `ending`. It saves the time of tearing the modules down."""
    vars(sys).pop("_epochal_failing", None)  # The SDK fails a script through the teardown of this object.
    if isinstance(ending, KeyboardInterrupt):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    code = (ending.code or 0) if isinstance(ending, SystemExit) else int(ending is not None)
    os._exit(code if isinstance(code, int) else 1)


if __name__ == "__main__":
    ending = None
    atexit.register(lambda: leave(ending))  # It is registered first, so it runs last.
    try:
        request, streams = serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
        take_over(request, streams)
        run(request["argv"][1:])
    except BaseException as error:
        ending = error
        raise
