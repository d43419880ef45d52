"""A session's title: from its opening words, or given by a person."""

from sessions.engine.history.messages import clean, label
from sessions.engine.history.quotes import excerpt
from sessions.errors import Refused
from sessions.models import Session
from sessions.services.archive import store
from sessions.services.archive.state import SessionState


def from_words(state: SessionState, words: str) -> str:
    return label(excerpt(state.scrubber.text(words), 120))


def rename(session: Session, title: str) -> None:
    title = " ".join(clean(title).split())
    if not 0 < len(title) <= 200:
        raise Refused("Give the session a title of at most 200 characters.")
    with store.editing(session.pk) as state:
        state.changes["title"] = title
    session.refresh_from_db()
