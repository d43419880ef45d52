"""`context_status`: items, their states, and what the planner, the reminders and the summaries are waiting for."""

from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sessions.engine.history.ledger import Asked
from sessions.engine.history.messages import ATTACHMENTS, Message, clean
from sessions.engine.history.quotes import excerpt
from sessions.engine.planning import reminders, summaries
from sessions.engine.planning.states import States
from sessions.protocols.jsonbytes import Json
from sessions.services.archive import store
from sessions.services.archive.snapshots import Snapshot
from sessions.services.revisions import plans
from sessions.services.tools import lookup

PREVIEW = 100


class Status(Struct, frozen=True, forbid_unknown_fields=True):
    ids: Annotated[tuple[Annotated[str, Meta(max_length=64)], ...], Meta(max_length=128)] = ()
    limit: Annotated[int, Meta(ge=1, le=128)] | None = None


def status(snapshot: Snapshot, ask: Status) -> Json:
    situation = snapshot.situation
    ledger = snapshot.surface.ledger
    states = States(situation)
    policy = situation.policy
    found = {name: lookup.find_item(snapshot, name) for name in ask.ids}
    every = [places[-1] for places in found.values() if places] if ask.ids else list(states.newest_first())
    listed = list(islice(every, ask.limit or policy.catalog_limit))
    with store.reading(snapshot.session_id) as state:
        waiting = state.open.get(snapshot.branch)
        next_number = state.next_item
    busy = (waiting is not None and not waiting.automatic) or plans.is_preparing(snapshot.session_id)
    reminder = reminders.consider(situation, busy)
    last = next((fold for fold in reversed(ledger.tiers.values()) if fold.summary), None)
    requests = [entry for entry in ledger.entries if isinstance(entry, Asked) and not entry.items]
    return {
        "entries": _entries(snapshot, states, listed),
        "omitted": len(every) - len(listed),
        "unknown": [clean(name) for name, places in found.items() if not places],
        "attachments": sum(message.parts[place].kind in ATTACHMENTS for message, place in every),
        "nextNumber": next_number,
        "tiers": [fold.tier for fold in ledger.folds],
        "scheduling": scheduling(snapshot, busy) | {"revision": waiting and waiting.state},
        "reminders": {"reason": reminder.reason, "candidateTokens": reminder.pool_tokens},
        "summaryPolicy": {
            "model": situation.can_summarize,
            "reasoning": policy.summary_reasoning,
            "images": policy.summary_images,
        },
        "summaryRequests": [request.reason for request in requests[-8:]],
        "lastSummary": last and last.tier,
    }


def scheduling(snapshot: Snapshot, busy: bool = False) -> Json:
    situation = snapshot.situation
    planned = summaries.schedule(situation)
    thresholds = situation.thresholds
    verifying = situation.meter.verifying
    reason = "active_compaction" if busy else planned.reason
    verdict = "above_threshold" if verifying.still_above else "below_threshold"
    notes = {
        "No window is known for this model, so the absolute thresholds apply.": thresholds.limit is None,
        "The fixed input and the current task exceed the trigger; summarising cannot reach it.": planned.floor
        > thresholds.trigger,
    }
    return {
        "policy": situation.policy.preset,
        "mode": situation.policy.mode,
        "planner": summaries.decide(situation).reason,
        "decision": "run" if planned.runs and not busy else "wait",
        "reason": reason,
        "next": summaries.NEXT_ACTIONS[reason],
        "diagnostic": [note for note, holds in notes.items() if holds],
        "limits": {
            "limit": thresholds.limit,
            "floor": planned.floor,
            "retain": summaries.retain_budget(situation, "tidy"),
        },
        "selection": {"tokens": planned.selection, "tail": planned.tail},
        "summaryInput": {"tokens": planned.summary_input, "framing": summaries.FRAMING_TOKENS},
        "plan": msgspec.to_builtins(planned.payback),
        "pressure": {
            "tokens": situation.size,
            "threshold": thresholds.trigger,
            "effect": verifying.effect,
            "verification": verdict if verifying.effect in ("effective", "ineffective") else verifying.effect,
            "expectedSaving": verifying.expected,
            "observedSaving": verifying.observed,
        },
    }


def _entries(snapshot: Snapshot, states: States, places: list[tuple[Message, int]]) -> list[Json]:
    entries = []
    for (message, place), blocks in zip(places, snapshot.archive.read([pair[0] for pair in places]), strict=True):
        part = message.parts[place]
        state = states.of(message, part)
        entry = {
            "id": state.display_id,
            "state": state.state,
            "tokens": round(part.tokens * snapshot.situation.meter.scale),
        }
        extras = {"tool": part.tool, "wait": state.wait, "pinned": part.item in snapshot.situation.pinned}
        preview = clean(excerpt(blocks[place].text, PREVIEW))
        entries.append(entry | {name: value for name, value in extras.items() if value} | {"preview": preview})
    return entries
