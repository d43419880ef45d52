"""What must hold after a drill. Each function yields its breaches."""

import json
import re
from collections import Counter
from datetime import datetime

from sessions.engine.history.ledger import Applied
from sessions.models import Session
from sessions.services.archive import contents, store
from sessions.services.tools import toolbox
from sessions.services.transfer import verification
from tests.work import extends

REVISED = ("folded", "summarized", "released", "undone", "thinking-dropped")
OUTAGE = re.compile(r"archive-failed during \w+, in session (\w+)")


def breaches(client, logs):
    session = Session.objects.get(owner=client.user, key=client.key)
    found = [
        *missing(client, session),
        *applied_twice(session),
        *unexplained(client, session, logs),
        *verification.verify(session).problems,
        *(f"our own error: {event.data}" for event in session.events.filter(kind="error")),
    ]
    return [f"{client.key}: {breach}" for breach in found]


def missing(client, session):
    """Both by what the client holds, and by what reached the provider."""
    stored = [
        contents.parse(*each) for each in contents.load(session.messages.values_list("content", flat=True)).values()
    ]
    keys = {parsed.identity(client.protocol).key for parsed in stored}
    for n, message in enumerate(client.agent.history[: client.sent + 1]):
        if contents.parse(client.protocol, json.dumps(message).encode()).identity(client.protocol).key not in keys:
            yield f"message {n} of the client's history is not in the archive"
    archived = {(block.kind, block.call) for parsed in stored for block in parsed.blocks}
    for forwarded in client.forwarded:
        for call, text in forwarded.request.results.items():
            # With the database away, a call to our tools is answered with an apology, and that round is not kept.
            if toolbox.UNAVAILABLE not in text and not {("call", call), ("result", call)} <= archived:
                yield f"call {call} was forwarded, but is not in the archive"


def applied_twice(session):
    with store.reading(session.pk) as state:
        counts = Counter(entry.revision for entry in state.entries if isinstance(entry, Applied))
        for branch in state.branches.values():
            tiers = [each.change.fold.tier for each in branch.ledger.revisions if each.change.fold]
            if len(tiers) != len(set(tiers)):
                yield f"branch {branch.number} folds the same span twice"
    yield from (f"revision {number} applied {count} times" for number, count in counts.items() if count > 1)
    if set(counts) != set(session.revisions.filter(state="applied").values_list("number", flat=True)):
        yield "the ledger and the revisions disagree on what was applied"


def unexplained(client, session, logs):
    """Each request extends the last one that was answered, unless a revision or an outage came between."""
    revised = [at.timestamp() for at in session.events.filter(kind__in=REVISED).values_list("at", flat=True)]
    outages = [
        datetime.fromisoformat(line["time"]).timestamp()
        for line in logs
        if (found := OUTAGE.match(line["message"])) and found[1] in (str(session.pk), "None")
    ]
    last = None
    for n, forwarded in enumerate(client.forwarded):
        if last and not extends(forwarded.request, last.request):
            by_revision = any(last.at <= at <= forwarded.at for at in revised)
            if not by_revision and not any(last.attempt_began <= at <= forwarded.at for at in outages):
                yield f"request {n} changed the surface, and no reason is recorded"
        last = forwarded if forwarded.accepted else last
