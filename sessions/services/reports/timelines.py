"""Events for people to read: a session's timeline of cards, and the decision log."""

from collections.abc import Iterator, Sequence

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from msgspec import Struct, field

from sessions.agents.base.channels import json_object
from sessions.engine.history.messages import clean
from sessions.models import Event, Revision, Session
from sessions.protocols.jsonbytes import Json, dumps
from sessions.services.accounts import permissions
from sessions.services.archive import events
from sessions.services.reports.costs import effects
from sessions.services.reports.transcripts import outlines, reader
from sessions.services.reports.transcripts.outlines import Outline
from sessions.services.reports.transcripts.reader import Passage

GROUPS = {
    "folds": ("folded", "would-fold", "approved", "rejected", "discarded", "superseded", "undone", "paused", "resumed"),
    "summaries": ("summarized", "compact-queued", "verified", "summary-failed"),
    "releases": ("released", "release-queued", "release-cancelled", "pinned", "unpinned", "reminded"),
    "tools": ("tool",),
    "problems": (*events.FAULTS, "request-failed", "summary-failed", "overflow", "near-limit", "fell-back"),
    "other": ("pruned", "purged", "withheld"),
}
SHOWN_ITEMS = 6
SHOWN_TEXT = 600


class Card(Struct):
    event: Event
    revision: Revision | None = None
    items: list[Passage] = field(default_factory=list)  # the first few that the event names
    more: int = 0  # and how many others
    waiting: list[str] = field(default_factory=list)  # ids whose release was still queued
    after: effects.After | None = None  # what the agent did once the revision had applied
    # For a call to a context tool:
    arguments: Json = field(default_factory=dict)
    result: Json = field(default_factory=dict)
    text: str = ""

    @property
    def by(self) -> str:
        """Events that 0.1.0 stored do not name the person who asked for a revision."""
        asked = self.event.kind in ("would-fold", "folded", "summarized")
        person = self.revision.asked_by if self.revision and asked else None
        return self.event.by or (person.get_username() if person else "")

    @property
    def was_decided(self) -> bool:
        """By a person, the model or the policy. The rest merely happened."""
        return bool(self.by) or self.event.kind not in (*GROUPS["problems"], *GROUPS["other"])


def timeline(session: Session, group: str = "", branch: int | None = None) -> QuerySet[Event]:
    """Where calls to the tools are listed too, what the model queued shows only as its tool's card.

    A replaced revision shows only if a person had approved it, or had paid for it with "Compact now".
    """
    kinds = GROUPS.get(group) or [kind for kinds in GROUPS.values() for kind in kinds]
    asked = Q(asked_by__isnull=False) & (Q(automatic=True) | Q(kind="summary"))
    chosen = session.revisions.filter(Q(decided_by__isnull=False) | asked)
    gone = session.revisions.filter(state__in=(Revision.State.SUPERSEDED, Revision.State.DISCARDED), decided_by=None)
    found = session.events.filter(kind__in=kinds)
    if group not in GROUPS:
        found = found.exclude(kind__endswith="-queued", by="model")
    found = found.exclude(kind="would-fold", revision__in=gone.values("number"))
    found = found.filter(~Q(kind="superseded") | Q(revision__in=chosen.values("number")))
    return (found if branch is None else found.filter(Q(branch=branch) | Q(branch=None))).order_by("-pk")


def cards(session: Session, shown: Sequence[Event]) -> list[Card]:
    outline = outlines.outline(session)
    numbers = {event.revision for event in shown if event.revision}
    named = session.revisions.filter(number__in=numbers).select_related("asked_by").defer("packed")
    revisions = {one.number: one for one in named}
    after = effects.after_each(session, numbers)
    made = [Card(event, revisions.get(event.revision or 0), after=after.get(event.revision or 0)) for event in shown]
    _add_items(outline, made)
    _add_calls(outline, [card for card in made if card.event.kind == "tool"])
    return made


def decisions(user: User, kind: str = "", session_id: int | None = None) -> QuerySet[Event]:
    """Newest first. There is a profile for every request, so those are listed only when asked for."""
    sessions = permissions.sessions_for(user)
    found = Event.objects.filter(session__in=sessions if session_id is None else sessions.filter(pk=session_id))
    if kind != "all":
        kinds = GROUPS[kind] if kind == "problems" else [kind]
        found = found.filter(kind__in=kinds) if kind else found.exclude(kind="profile")
    return found.order_by("-pk")


def as_lines(found: QuerySet[Event]) -> Iterator[bytes]:
    """Oldest first, in short queries, so that a slow download holds nothing open."""
    last = 0
    while batch := list(found.filter(pk__gt=last).order_by("pk")[:1000]):
        last = batch[-1].pk
        yield b"".join(dumps(events.as_json(event)) + b"\n" for event in batch)


def _add_items(outline: Outline, made: list[Card]) -> None:
    named = [
        [outline.items[item] for item in card.event.data.get("items", ()) if item in outline.items] for card in made
    ]
    glimpses = iter(reader.glimpses(outline, [place for places in named for place in places[:SHOWN_ITEMS]]))
    for card, places in zip(made, named, strict=True):
        card.items = [next(glimpses) for _ in places[:SHOWN_ITEMS]]
        card.more = max(0, len(places) - SHOWN_ITEMS)
        queued = (outline.items[item] for item in card.event.data.get("waiting", ()) if item in outline.items)
        card.waiting = [reader.name_of(*place) for place in queued]


def _add_calls(outline: Outline, made: list[Card]) -> None:
    messages = [outline.message(card.event.data[end]) for card in made for end in ("call_seq", "result_seq")]
    read = iter(zip(messages, outline.snapshot.archive.read(messages), strict=True))
    for card in made:
        item = card.event.data["item"]
        asked, answered = (
            next((b.text for p, b in zip(message.parts, blocks, strict=True) if p.item == item), "")
            for message, blocks in (next(read), next(read))
        )
        fields, _, text = answered.partition("\n")
        card.arguments = json_object(asked)
        card.result = json_object(fields)
        card.text = clean(text[:SHOWN_TEXT])
