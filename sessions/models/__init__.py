from sessions.models.archive import Branch, Content, DamagedLine, Entry, Message, Request, Session
from sessions.models.folds import Fold, Release, Summary, TierIndex, TierMessage
from sessions.models.jobs import Job
from sessions.models.logs import FollowedFolder, LogFile, LogReading
from sessions.models.measurements import Measurement
from sessions.models.people import Account, AuditEntry, Installation, Share, SignInAttempt, SignInLink, Token
from sessions.models.policies import ModelLimit, PolicyLayer, SummaryModel, Upstream
from sessions.models.removals import Secret, Tombstone
from sessions.models.revisions import Event, Revision
from sessions.models.search import SearchChunk, SearchFilter

__all__ = [
    "Account",
    "AuditEntry",
    "Branch",
    "Content",
    "DamagedLine",
    "Entry",
    "Event",
    "Fold",
    "FollowedFolder",
    "Installation",
    "Job",
    "LogFile",
    "LogReading",
    "Measurement",
    "Message",
    "ModelLimit",
    "PolicyLayer",
    "Release",
    "Request",
    "Revision",
    "SearchChunk",
    "SearchFilter",
    "Secret",
    "Session",
    "Share",
    "SignInAttempt",
    "SignInLink",
    "Summary",
    "SummaryModel",
    "TierIndex",
    "TierMessage",
    "Token",
    "Tombstone",
    "Upstream",
]
