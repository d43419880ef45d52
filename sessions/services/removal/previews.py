"""What a purge would change, found by the same code that would change it."""

import re
from collections.abc import Iterator

from django.contrib.auth.models import User
from msgspec import Struct

from sessions.engine.messages import clean
from sessions.models import Entry, Revision, Session
from sessions.services.removal import purging, rewriting
from sessions.services.removal.rewriting import Scrubs
from sessions.services.removal.scrubbing import PURGED, Scrub, one_line

MOST_EXCERPTS = 8  # for each session
CONTEXT_CHARS = 40


class SessionPreview(Struct):
    """All its texts are as they would be afterwards, so none holds the secret."""

    session: int
    title: str
    title_changes: bool
    messages: int
    system_prompts: int
    folds: int  # with summaries, releases and proposals
    other: int  # events and damaged lines
    excerpts: list[str]


class Preview(Struct):
    sessions: int
    messages: int
    changes: list[SessionPreview]


def preview(user: User, secret: str) -> Preview:
    """It writes nothing, and refuses what a purge would."""
    search = purging.Search(user, secret)
    search.scan()
    changes = [_changes(session, search) for session in search.sessions()]
    return Preview(len(changes), sum(each.messages for each in changes), changes)


def _changes(session: Session, search: purging.Search) -> SessionPreview:
    excerpts: dict[str, None] = {}

    def watched(scrub: Scrub) -> Scrub:
        def noting(text: str) -> str:
            if (scrubbed := scrub(text)) != text:
                excerpts.update(dict.fromkeys(_excerpts(scrubbed)))
            return scrubbed

        return noting

    plain = search.remover.scrubs(session)
    scrubs = Scrubs(watched(plain.original), watched(plain.derived))
    messages = rewriting.messages(session, search.contents, scrubs, save=False)[0]
    heads = rewriting.heads(session, search.contents, scrubs.original, save=False)
    rows = rewriting.derived(session, scrubs.derived, save=False)
    title = plain.derived(session.title)
    return SessionPreview(
        session=session.pk,
        title=title,
        title_changes=title != session.title,
        messages=messages,
        system_prompts=heads,
        folds=sum(isinstance(row, Entry | Revision) for row in rows),
        other=sum(not isinstance(row, Entry | Revision | Session) for row in rows),
        excerpts=list(excerpts)[:MOST_EXCERPTS],
    )


def _excerpts(text: str) -> Iterator[str]:
    for found in re.finditer(re.escape(PURGED), text):
        start = max(0, found.start() - CONTEXT_CHARS)
        end = found.end() + CONTEXT_CHARS
        yield "…" * (start > 0) + clean(one_line(text[start:end])) + "…" * (end < len(text))
