"""Every kind of event that the dashboard has a label for, and every kind of job."""

from sessions import tasks
from sessions.models import Job
from sessions.views import labels
from tests.reference import table

OPENING = """\
# Events and jobs

foldctl records each decision as an event, with its reason and the thresholds in force. Read them on the Decisions page
or at `GET /api/events`. In JSON, the kind of an event is its `mark`."""
MEANINGS = {
    "folded": "A fold took effect.",
    "summarized": "A summary took effect.",
    "released": "Tool results or attachments were replaced by placeholders.",
    "would-fold": "A revision was proposed, or a dry run was made.",
    "folding": "A revision approved itself, in `auto` mode.",
    "approved": "A person approved a revision.",
    "rejected": "A person rejected a proposal.",
    "discarded": "A person threw a dry run away.",
    "paused": "A person paused the session, or an undo did.",
    "resumed": "A person ended the pause.",
    "undone": "An applied revision was taken back.",
    "superseded": "A waiting revision was replaced, or no longer fits the history.",
    "release-queued": "The model or a person asked to release items.",
    "release-cancelled": "A person took an item off the queue of releases.",
    "compact-queued": "The model asked for a summary.",
    "pinned": "A person pinned an item.",
    "unpinned": "A person took a pin away.",
    "reminded": "The model was sent a list of results that it could release.",
    "verified": "The next request showed what a summary really saved.",
    "tool": "A context tool was called.",
    "idle": "The planner has a new reason to wait.",
    "no-safe-cut": "A fold was due, but nothing could be folded.",
    "profile": "One for each request: its tokens by kind, and the planner's decision after it.",
    "thinking-dropped": "Earlier thinking was removed, because the model would refuse it.",
    "passed-through": "A request went to the provider unfolded.",
    "fell-back": "The provider refused a request, and accepted a retry.",
    "pruned": "The client removed old tool results from its own history.",
    "purged": "A secret was removed from the session.",
    "withheld": "The client resent deleted text, which was forwarded but not stored.",
    "near-limit": "The prompt is near the limit, and the mode allows no automatic fold.",
    "overflow": "The provider refused a request as too large.",
    "request-failed": "The client got an error. `said` has the provider's words, with anything like a key hidden.",
    "error": "foldctl hit a fault of its own. The request still went to the provider.",
    "archive-failed": "The archive could not be written, so nothing was folded.",
    "index-failed": "A tier file could not be written. The fold went ahead.",
    "no-meter": "Tokens could not be counted, so nothing was folded.",
    "summary-failed": "The summary model failed, so a fold was prepared in its place.",
}


def blocks():
    unmatched = MEANINGS.keys() ^ labels.EVENTS.keys()
    assert not unmatched, f"Add or remove these in {__name__}: {unmatched}"
    yield OPENING
    yield table(
        ("Kind", "Shown as", "Meaning"), [(f"`{kind}`", label, MEANINGS[kind]) for kind, label in labels.EVENTS.items()]
    )
    yield "## Jobs"
    yield "A job is work that the worker does in the background. A failed job can be retried once."
    yield table(("Kind", "Work"), [(f"`{kind}`", _work(kind)) for kind in Job.Kind.values])


def _work(kind):
    work = getattr(tasks, kind).__doc__
    assert work, f"The task {kind} has no docstring"
    return work
