"""Starts a worker: one process, or with `--run-as` a gate that has the token and an agent that has the jobs."""

import logging
from contextlib import suppress

from epochal import UnreachableError
from epochal.internal import Transport, check_connection, exposure
from epochal_worker.agent import privileges
from epochal_worker.agent.agent import Agent
from epochal_worker.agent.launcher import Backend
from epochal_worker.agent.local import Local
from epochal_worker.agent.options import Options
from epochal_worker.agent.slurm.launcher import Slurm
from epochal_worker.agent.workspace import Workspace
from epochal_worker.separation import users
from epochal_worker.separation.gate import Gate, refuse_others_jobs

log = logging.getLogger(__name__)


def run(options: Options, run_as: str | None, log_format: str) -> None:
    transport = Transport()  # First, since its token may come from /dev/fd.
    privileges.hide_process()
    finding, files = exposure.check(transport.token), exposure.token_files()
    privileges.forget_credentials(transport.token)
    user = None if run_as is None else users.find(run_as)
    if user:
        users.require_apart(user, options.folder, transport.token)
        privileges.bequeath_no_capabilities()
    backend, workspace = backend_for(options), Workspace(options.folder)
    refuse_others_jobs(workspace, user)
    if user is None:
        agent = Agent(backend, options, workspace, transport)
        _check_server(transport)
        if finding.status == "warning":
            log.warning("%s", finding)
        agent.run()
        return
    _check_server(transport)
    with Gate(transport, workspace, options, user, files, log_format) as gate:
        if any(workspace.left_over()):  # Those ran as the worker's own user, and the other cannot read them.
            Agent(Local(), options, workspace, transport).settle()
        gate.serve()


def backend_for(options: Options) -> Backend:
    if options.sbatch is None:
        return Local(options.devices, options.check_gpus)
    return Slurm(options.sbatch, options.folder)


def _check_server(transport: Transport) -> None:
    with suppress(UnreachableError):  # An outage is reported when it registers.
        transport.call("GET", "/auth/me", timeout=5)  # A wrong token should not wait for torch to load.
        for finding in check_connection(transport, 5):
            if finding.status == "warning":
                log.warning("%s: %s", finding.check.capitalize(), finding)
