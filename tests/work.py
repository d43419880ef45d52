"""Making a scripted agent do long work, and looking at what foldctl made of it."""

import itertools

from sessions.models import Event, Job, Revision, Session
from tests.server import until
from tests.standin import Call, Reply

# The default policy, in a window where about nine steps bring a fold. Tests fold under this if they can.
SMALL = {"window": 20_000}
# The default policy in the model's own window, for a test in which the whole history must still fit.
LOW_TRIGGER = {"window": None, "trigger_tokens": 12_000, "target_tokens": 6_000}
# The two plugins' presets in the same window, which history-fold's own minimums would exceed.
HISTORY_FOLD = SMALL | {"preset": "history-fold", "keep_recent": 4, "min_fold_messages": 2, "min_fold_tokens": 1_000}
FOLD_CONTEXT = SMALL | {"preset": "fold-context"}
MOST_TURNS = 20  # enough to fill the small window several times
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


def work_until(condition, agent, provider, user, topic=None):
    """Short turns, with time for the worker after each, until the condition has a true value. Returns that value."""
    for n in range(MOST_TURNS):
        if value := condition():
            return value
        turn(agent, provider, steps=2, topic=topic and f"{topic}{n}_")
        settle(user)
    raise AssertionError("The work never brought the condition about.")


def fold(agent, provider, user, topic=None):
    """Work until one more fold or summary has reached the provider. Returns its revision."""

    def folds():
        return revisions(user, state="applied", kind__in=("fold", "summary"))

    before = len(folds())
    return work_until(lambda: folds()[before:], agent, provider, user, topic)[0]


def revisions(user, **filters):
    return list(Revision.objects.filter(session__owner=user, **filters).order_by("pk"))


def events(user, *marks):
    return list(Event.objects.filter(session__owner=user, kind__in=marks).order_by("pk"))


def in_results(text, request):
    """Whether a tool result that is still in its place holds the text. An index that quotes it does not count."""
    return any(text in result for result in request.results.values())


def carries(index, request):
    """Whether the request has every line of an index, in order. Messages that stayed may stand between its parts."""
    lines = iter(request.text.split("\n"))
    return all(line in lines for line in index.split("\n"))


def extends(later, earlier):
    """Whether one forwarded request begins with all of another, as a cache sees them."""
    seen = [[(piece.role, piece.text, piece.call) for piece in request.pieces] for request in (later, earlier)]
    return seen[0][: len(seen[1])] == seen[1]
