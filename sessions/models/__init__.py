from sessions.models.archive import Branch, Content, Damaged, Entry, Message, Request, Session
from sessions.models.jobs import Job
from sessions.models.people import Account, SignInLink, Token
from sessions.models.policies import Learned, PolicyLayer, Upstream
from sessions.models.revisions import Event, Revision

__all__ = [
    "Account",
    "Branch",
    "Content",
    "Damaged",
    "Entry",
    "Event",
    "Job",
    "Learned",
    "Message",
    "PolicyLayer",
    "Request",
    "Revision",
    "Session",
    "SignInLink",
    "Token",
    "Upstream",
]
