"""All that the worker may use of the SDK, besides the public names and `epochal.protocol`.

It is not for users: it changes with the worker, in any release.
"""

# ruff: noqa: F401 (Each import is an export.)

from epochal._artifacts.artifact import find as find_artifact
from epochal._blobs import PARALLEL as PARALLEL_TRANSFERS
from epochal._blobs import describe as describe_file
from epochal._blobs import upload as upload_blobs
from epochal._client.download import fetch as download_file
from epochal._client.files import download as download_run_files
from epochal._client.files import listed as list_run_files
from epochal._client.sources import changed_since as code_changed_since
from epochal._config import valid_text
from epochal._copies import Copies
from epochal._doctor import exposure
from epochal._doctor.connection import check as check_connection
from epochal._doctor.devices import BUSY as GPU_BUSY
from epochal._doctor.devices import run as probe_gpu
from epochal._errors import checking_arguments
from epochal._files import format_size, write_atomically
from epochal._globs import PRIVATE as PRIVATE_GLOBS
from epochal._globs import matcher as glob_matcher
from epochal._gpus import discover as discover_gpus
from epochal._gpus import driver as gpu_driver
from epochal._gpus import is_exclusive
from epochal._gpus import occupied as occupied_gpus
from epochal._job import VARIABLE as JOB_VARIABLE
from epochal._job import JobFolder, Stamp, stamp_of
from epochal._masking import Masker
from epochal._masking import distinct as distinct_secrets
from epochal._masking import recognised as recognised_secrets
from epochal._notices import Notices
from epochal._retrying import retrying
from epochal._snapshot import unpack as unpack_code
from epochal._spool.client import SpoolClient
from epochal._spool.recorder import Recorder
from epochal._spool.sender import Sender
from epochal._spool.spool import Meta, Spool
from epochal._spool.spool import folders as spool_folders
from epochal._spool.sync import deliver as deliver_spool
from epochal._stalls import answering
from epochal._stalls.collecting import collect as collect_stacks
from epochal._stalls.judging import Judge, Pulse
from epochal._stalls.judging import combine as combine_pulses
from epochal._stalls.progress import FOLDER as STALLS_FOLDER
from epochal._stalls.watching import Verdict, Watcher
from epochal._state.health import scan as scan_for_nan
from epochal._threads import Pool, start_thread
from epochal._tracking.rows import Rows
from epochal._tracking.system import sample as sample_system
from epochal._transport import REFUSALS, Transport, route
from epochal.cli.service_logs import LogFormat
from epochal.cli.service_logs import to_stderr as log_to_stderr
