"""Making a scripted agent do long work, and looking at what foldctl made of it."""

import itertools

from sessions.models import Event, Job, Revision, Session
from tests.server import until
from tests.standin import Call, Reply

# Thresholds that a few steps reach, with an index of one line per message.
SMALL = {
    "timing": "threshold", "index": "sampled", "trigger_tokens": 12_000, "target_tokens": 6_000, "keep_recent": 4,
    "min_fold_messages": 2, "min_fold_tokens": 1_000, "index_max_chars": 4_000,
}  # fmt: skip
_topics = itertools.count()


def step(lines=150, topic=None):
    """A reply that thinks and calls one tool, whose result is about 11 tokens a line."""
    topic = topic or f"topic{next(_topics)}"
    return Reply(
        f"Looking at {topic}.", thinking=f"I need {topic}.", calls=[Call("run", {"lines": lines, "topic": topic})]
    )


def turn(agent, provider, text="Carry on.", steps=3, lines=150, topic=None):
    provider.script(*(step(lines, topic and f"{topic}{n}") for n in range(steps)), Reply("Done.", thinking="Finished."))
    return agent.say(text)


def session_of(user):
    return Session.objects.get(owner=user)


def settle(user):
    """Wait until the worker has done the user's jobs."""
    until(lambda: not Job.objects.filter(owner=user, state__in=Job.UNFINISHED).exists())


def revisions(user, **filters):
    return list(Revision.objects.filter(session__owner=user, **filters).order_by("pk"))


def events(user, *marks):
    return list(Event.objects.filter(session__owner=user, kind__in=marks).order_by("pk"))


def extends(later, earlier):
    """Whether one forwarded request begins with all of another, as a cache sees them."""
    seen = [[(piece.role, piece.text, piece.call) for piece in request.pieces] for request in (later, earlier)]
    return seen[0][: len(seen[1])] == seen[1]
