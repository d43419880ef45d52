# mypy: implicit-reexport
# ruff: noqa: F401
from sessions.models.archive import Branch, Content, DamagedLine, Entry, Message, Request, Session
from sessions.models.folds import Fold, Release, Summary, TierIndex, TierMessage
from sessions.models.jobs import Job
from sessions.models.logs import FollowedFolder, LogFile, LogReading
from sessions.models.measurements import Measurement
from sessions.models.people import (
    Account,
    AuditEntry,
    Installation,
    Share,
    SignInAttempt,
    SignInLink,
    Token,
    TurnedAway,
)
from sessions.models.policies import ModelLimit, PolicyLayer, SummaryModel, Upstream
from sessions.models.removals import Secret, Tombstone
from sessions.models.revisions import Event, Revision
from sessions.models.search import SearchChunk, SearchFilter
