from sessions.models.archive import Branch, Content, Damaged, Entry, Message, Request, Session
from sessions.models.jobs import Job
from sessions.models.people import Account, Act, Installation, Share, SignInAttempt, SignInLink, Token
from sessions.models.policies import Learned, PolicyLayer, Upstream
from sessions.models.removals import Secret, Tombstone
from sessions.models.revisions import Event, Revision

__all__ = [
    "Account",
    "Act",
    "Branch",
    "Content",
    "Damaged",
    "Entry",
    "Event",
    "Installation",
    "Job",
    "Learned",
    "Message",
    "PolicyLayer",
    "Request",
    "Revision",
    "Secret",
    "Session",
    "Share",
    "SignInAttempt",
    "SignInLink",
    "Token",
    "Tombstone",
    "Upstream",
]
