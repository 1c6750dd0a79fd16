"""The tables, and nothing that acts. Importing this package declares the whole schema."""

from epochal_server.models.accounts import Account, Member, PendingMember
from epochal_server.models.alerts import Delivery, MailCount, Webhook
from epochal_server.models.artifacts import Artifact, ArtifactChoice, ArtifactLog, ArtifactVersion
from epochal_server.models.attempts import (
    DURATION_COLUMNS,
    NEWEST_ATTEMPT,
    UNCLAIMED,
    Allocation,
    Attempt,
    AttemptState,
    Place,
    Rewind,
    duration_of,
    run_duration,
)
from epochal_server.models.audit import AuditEntry
from epochal_server.models.base import Base
from epochal_server.models.chains import Input, Predecessor
from epochal_server.models.checkpoints import SAVE_ORDER, WITH_FILES, Checkpoint
from epochal_server.models.files import (
    Blob,
    DirectUpload,
    Fileset,
    FilesetBlob,
    FilesetFile,
    FilesetSpan,
    Garbage,
    Media,
    Output,
)
from epochal_server.models.histograms import Histogram, HistogramCopy, HistogramDigest, HistogramPurge, HistogramSeries
from epochal_server.models.installation import BackupMark, CollectorPause, Token, Uptime
from epochal_server.models.jobs import Job, Worker
from epochal_server.models.lineage import Alias, AliasMove, AliasProtection, PurgedRun, Use
from epochal_server.models.logins import Login
from epochal_server.models.mlflow import ExperimentExtras, LoggedModel, RunExtras
from epochal_server.models.projects import PURGED_PREFIX, Project, SavedView
from epochal_server.models.runs import ConsoleText, Event, Fact, RequestKey, Run, Writer
from epochal_server.models.scalars import Chunk, JournalRow, Series
from epochal_server.models.sealing import Sealing
from epochal_server.models.secrets import StoredSecret
from epochal_server.models.signin import Invitation, RateCount
from epochal_server.models.sweeps import SPEC_VERSION, Sweep, Trial
from epochal_server.models.usage import Charge

metadata = Base.metadata
DATA_TABLES = [table for table in metadata.sorted_tables if table is not CollectorPause.__table__]
"""What a backup or a move copies, each table after those that it refers to. A pause belongs to a process."""
