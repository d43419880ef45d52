"""Queueing releases and summaries: `context_release` and `context_compact`, for the model and for people."""

from typing import Annotated

from django.contrib.auth.models import User
from msgspec import Meta, Struct

from sessions.engine.history.items import item_id
from sessions.engine.history.ledger import Asked
from sessions.engine.history.messages import clean
from sessions.engine.planning.releases import is_releasable_tool
from sessions.engine.planning.states import States
from sessions.engine.planning.summaries import schedule
from sessions.protocols.jsonbytes import Json
from sessions.services.accounts import audit
from sessions.services.archive import events, snapshots, store
from sessions.services.archive.snapshots import Snapshot
from sessions.services.revisions import reviews
from sessions.services.tools import lookup

Reason = Annotated[str, Meta(min_length=1, max_length=1000)]


class ReleaseArguments(Struct, frozen=True, forbid_unknown_fields=True):
    ids: Annotated[tuple[Annotated[str, Meta(max_length=64)], ...], Meta(min_length=1, max_length=128)]
    reason: Reason


class Compact(Struct, frozen=True, forbid_unknown_fields=True):
    reason: Reason


def release(snapshot: Snapshot, ask: ReleaseArguments, person: User | None) -> Json:
    """One id that cannot be released refuses the whole batch, and the answer then has an `error`."""
    states = States(snapshot.situation)
    answer: dict[str, list[str]] = {name: [] for name in ("unknown", "unsupported", "pinned", "queued", "settled")}
    items = []
    for name in dict.fromkeys(ask.ids):
        if not (places := lookup.find_item(snapshot, name)):
            answer["unknown"].append(clean(name))
            continue
        message, place = places[-1]
        part = message.parts[place]
        if part.kind == "text" or not is_releasable_tool(part.tool):
            outcome = "unsupported"
        elif any(
            p.item in snapshot.situation.pinned
            for p in message.parts
            if p is part or (part.kind == "result" and p.call == part.call)
        ):
            outcome = "pinned"
        else:
            state = states.of(message, part).state
            outcome = "queued" if state in ("available", "queued") else "settled"
            items += [part.item] if state == "available" else []
        answer[outcome].append(item_id(message.role, part))
    if answer["unknown"] or answer["unsupported"] or answer["pinned"]:
        error = "Nothing was released. Ask again with only this conversation's T, I and F ids that are not pinned."
        return {"accepted": [], **answer, "queued": [], "settled": [], "error": error}
    if items:
        _enter(snapshot, tuple(dict.fromkeys(items)), ask.reason, person)
        if person:
            reviews.offer_releases(snapshot.session_id, snapshot.branch)
    wait = States(snapshots.snapshot(snapshot.session_id, snapshot.branch).situation).wait
    return {"accepted": answer["queued"] + answer["settled"], **answer} | ({"wait": wait} if answer["queued"] else {})


def compact(snapshot: Snapshot, ask: Compact, person: User | None) -> Json:
    already = snapshot.situation.summary_asked
    _enter(snapshot, (), ask.reason, person)
    planned = schedule(snapshots.snapshot(snapshot.session_id, snapshot.branch).situation)
    status = "already_queued" if already else "queued"
    return {"status": status, "scope": "older history", "reason": planned.reason, "next": planned.next_action}


def _enter(snapshot: Snapshot, items: tuple[int, ...], reason: str, person: User | None) -> None:
    """Queue the release of these items, or with none a summary. With no `person`, the model asks."""
    asked = Asked(items, clean(reason), person.get_username() if person else "model")
    kind = "release-queued" if items else "compact-queued"
    with store.editing(snapshot.session_id) as state:
        branch = state.branch(snapshot.branch)
        state.enter(branch, asked)
        branch.meter.verifying.failed_step = None  # a new request ends the cool-down
        events.log(state, branch.number, kind, by=asked.by, items=list(asked.items), said=asked.reason)
        if person:
            audit.record(person, "released" if items else "compacted", state.id, item_numbers=items)
