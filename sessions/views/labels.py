"""What pages call events, reasons and states. A code that is not listed is shown as it is."""

from collections.abc import Mapping
from typing import NamedTuple

from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _

from sessions.services.policy import descriptions
from sessions.services.reports.activity import remedies


class Label(NamedTuple):
    text: str | Promise
    tone: str = "muted"
    icon: str = "info"

    def __str__(self) -> str:
        return str(self.text)


EVENTS = {
    "folded": Label(_("Folded"), "fold", "fold"),
    "summarized": Label(_("Summarized"), "summary", "summary"),
    "released": Label(_("Released"), "release", "release"),
    "would-fold": Label(_("Proposed"), "accent", "inbox"),
    "folding": Label(_("Prepared"), "accent", "clock"),
    "approved": Label(_("Approved"), "good", "check"),
    "rejected": Label(_("Rejected"), "muted", "x"),
    "discarded": Label(_("Dry run discarded"), "muted", "x"),
    "paused": Label(_("Paused"), "warn", "pause"),
    "resumed": Label(_("Resumed"), "good", "play"),
    "undone": Label(_("Undone"), "muted", "undo"),
    "superseded": Label(_("Superseded"), "muted", "retry"),
    "release-queued": Label(_("Release queued"), "release", "clock"),
    "release-cancelled": Label(_("Release cancelled"), "muted", "x"),
    "compact-queued": Label(_("Summary asked for"), "summary", "clock"),
    "pinned": Label(_("Pinned"), "accent", "pin"),
    "unpinned": Label(_("Unpinned"), "muted", "pin"),
    "reminded": Label(_("Model reminded"), "muted", "bell"),
    "verified": Label(_("Summary checked"), "summary", "check"),
    "tool": Label(_("Context tool"), "accent", "terminal"),
    "idle": Label(_("Idle")),
    "no-safe-cut": Label(_("No safe cut")),
    "profile": Label(_("Profile")),
    "thinking-dropped": Label(_("Thinking dropped")),
    "passed-through": Label(_("Passed through")),
    "fell-back": Label(_("Refused, then accepted"), "warn", "alert"),
    "pruned": Label(_("Results pruned"), "muted", "release"),
    "purged": Label(_("Text purged"), "warn", "trash"),
    "withheld": Label(_("Deleted text withheld"), "warn", "trash"),
    "near-limit": Label(_("Near the limit"), "warn", "alert"),
    "overflow": Label(_("Refused as too long"), "warn", "alert"),
    "request-failed": Label(_("Request failed"), "bad", "alert"),
    "error": Label(_("Fault in foldctl"), "bad", "alert"),
    "archive-failed": Label(_("Archive write failed"), "bad", "alert"),
    "index-failed": Label(_("Tier file not written"), "warn", "alert"),
    "no-meter": Label(_("Tokens cannot be counted"), "bad", "alert"),
    "summary-failed": Label(_("Summary failed"), "warn", "alert"),
}
# What a failure leaves unaffected, or what to do about it.
CONSEQUENCES = {
    "overflow": _("The provider would not take a request of this size. foldctl folds and retries if the mode allows."),
    "fell-back": _("The client saw no error. If foldctl learned a limit from this, the Policy tab can forget it."),
    "paused": _("Until you resume it, only the limit or a fold that you approve changes it."),
    "error": _("The request still went to the provider. The server's log has the details."),
    "archive-failed": _("Nothing was folded, and the request went on. Check the disk and the database."),
    "index-failed": _("The fold went ahead, and its index is still in the database."),
    "no-meter": _("Messages are still archived, but nothing is folded. Run foldctl doctor."),
    "summary-failed": _("foldctl prepares a fold in its place, if there is enough to fold."),
}
REASONS = {
    "trigger": _("the prompt passed the trigger"),
    "emergency": _("the prompt passed the emergency line"),
    "limit": _("the request would not have fitted"),
    "overflow": _("the provider refused the request as too long"),
    "waste": _("resending old tokens had cost as much as a cache rebuild"),
    "cold": _("the cache was expiring anyway"),
    "release": _("releases were queued"),
    "tidy": _("an early summary pays for itself"),
    "person": _("a person asked for it"),
    "compact": _("a person chose Compact now"),
    "above_trigger": _("the prompt is above the trigger"),
    "above_emergency": _("the prompt is above the emergency line"),
    "paid_back": _("a fold now pays for itself"),
    "releases_queued": _("releases were queued"),
    "below_trigger": _("the prompt is below the trigger"),
    "too_little_to_remove": _("too little could be removed yet"),
    "short_session": _("the session is still short"),
    "not_paid_back": _("a revision is not yet worth its cost"),
    "mid_turn": _("the agent is in the middle of a turn"),
    "held": _("a person rejected or undid a revision"),  # in events that 0.1.0 stored
    "paused": _("the session is paused"),
    "rejected": _("a person rejected the last proposal"),
    "undo": _("a revision was undone"),
    "other_approved": _("another revision was approved in its place"),
    "ledger_changed": _("another revision applied first"),
    "release_cancelled": _("a release in it was cancelled"),
    "retry": _("the agent went back to before it"),
    "rewind": _("the agent went back to before it"),
    "compaction": _("the agent compacted its history"),
    "mode_off": _("the mode is off"),
    "awaiting_approval": _("it needs a person's approval"),
    "awaiting_payback": _("it waits for a revision that pays for its cache break"),
    "awaiting_step_boundary": _("it applies with the next request"),
    "protocol_protection": _("it is bound to a reply, and must stay"),
    "prepared": _("a revision is already prepared"),
    "active_compaction": _("a revision is already prepared"),
    "all_recent": _("every message is recent or must stay"),
    "below_minimum": _("too little could be removed yet"),
    "nothing_before_cut": _("nothing before that cut can leave"),
    "nothing_to_release": _("no queued item can be released"),
    "no_saving": _("the index would be no smaller than what it replaces"),
    "no_selection": _("everything lies within the retained tail"),
    "no_business_evidence": _("only earlier summaries and notices could be removed"),
    "failed_cooldown": _("the last summary failed a few steps ago"),
    "disabled": _("the policy turns automatic summaries off"),
    "no_marks": _("nothing has been released, and no summary asked for"),
    "min_interval": _("the last revision was only a few steps ago"),
    "min_savings": _("too little could be removed yet"),
    "min_ratio": _("too small a share of the prompt could be removed"),
    "safety_pressure": _("the prompt is above the trigger"),
    "legacy_request": _("the model asked for a summary"),
    "eligible": _("an early summary pays for itself"),
    "replanned": _("a newer plan took its place"),
    "state_changed": _("the session changed while it was planned"),
    "mode_changed": _("the mode was changed"),
    "pinned": _("an item in it was pinned"),
    "prefix_changed": _("the messages before it had changed"),
    "provider_refused": _("the provider refused it"),
    "server_held": _("the provider holds the history"),
    "repeated": _("the provider took the same request when it was sent again"),
    "no_options": _("the provider took the request without foldctl's stream options or cache marks"),
    "no_rounds": _("the provider took the request without earlier context tool calls"),
    "trial_fold": _("the provider took the request once it was folded"),
    "no_tools": _("the provider took the request without the context tools"),
    "as_sent": _("the provider took the request only as the client sent it"),
    "backlog": _("many old tool results had built up"),
    "pressure": _("the prompt was nearing the trigger"),
    "stale": _("old tool results had stayed for many steps"),
    "effective": _("the next prompt was smaller"),
    "ineffective": _("the next prompt was no smaller"),
    "call_failed": _("the call to the summary model failed"),
    "cut_short": _("the summary reached its output limit"),
    "empty": _("the summary model wrote nothing"),
    "longer_than_input": _("the summary would have saved nothing"),
    "vocabulary": _("the tokenizer's vocabulary could not be loaded"),
    "route_changed": _("the model changed before it could be measured"),
    "no_way_back": _("the model has no tool to fetch folded text back, so only the limit causes a fold"),
    "client_edit": _("the client changed a message in it"),
    "foreign_text": _("it held another conversation's text"),
    "safeguards": _("the provider began to check calls against the user's text, where it quoted tool output"),
    "refold": _("an earlier fold had to be replaced"),
    "by_client": _("the client decided"),
} | {code: _(words.cause) for code, words in remedies.FAILURES.items()}
NEXT_STEPS = {
    "below_trigger": _("It folds once the prompt passes the trigger."),
    "short_session": _("Short sessions are left as they are. It looks again after each reply."),
    "not_paid_back": _("It acts once more history has built up, or the cache expires anyway."),
    "mid_turn": _("It looks again when your next message arrives."),
    "paused": CONSEQUENCES["paused"],
    "rejected": _("It asks again once the history has grown by about a quarter."),
    "mode_off": _("Set the mode to auto or review to have it fold again."),
    "disabled": _("Choose Compact now to make one."),
}
KINDS = {
    "fold": Label(_("Fold"), "fold", "fold"),
    "summary": Label(_("Summary"), "summary", "summary"),
    "release": Label(_("Release"), "release", "release"),
}
STATES = {
    "proposed": Label(_("Proposed"), "accent", "inbox"),
    "approved": Label(_("Approved"), "good", "clock"),
    "applied": Label(_("Applied"), "good", "check"),
    "undone": EVENTS["undone"],
    "rejected": EVENTS["rejected"],
    "superseded": EVENTS["superseded"],
    "discarded": EVENTS["discarded"],
}
SUBJECTS = {
    "user": Label(_("Your words"), icon="user"),
    "plan": Label(_("Plans"), icon="list"),
    "answer": Label(_("The agent's answers"), icon="spark"),
}
FATES = {
    "dropped": Label(_("Left out"), "bad", "x"),
    "summarized": Label(_("Only in the summary"), "summary", "summary"),
    "shortened": Label(_("Shortened"), "warn", "release"),
    "quoted": Label(_("Quoted in full"), "fold", "check"),
    "kept": Label(_("Kept"), "kept", "check"),
}
ITEM_STATES = {
    "available": Label(_("In context"), "kept", "eye"),
    "queued": EVENTS["release-queued"],
    "released": EVENTS["released"],
    "folded": EVENTS["folded"],
    "summarized": EVENTS["summarized"],
    "omitted": Label(_("Left out by the client"), "muted", "branch"),
    "elsewhere": Label(_("On another branch"), "muted", "branch"),
}
STRIP_STATES = ITEM_STATES | {
    "kept": Label(_("Kept"), "kept"),
    "index": Label(_("Index"), "fold written"),
    "summary": Label(_("Summary"), "summary written"),
}
PARTS = {
    "system": Label(_("System and tools"), icon="settings"),
    "user": Label(_("User"), icon="user"),
    "assistant": Label(_("Assistant"), icon="spark"),
    "tool": Label(_("Tool results"), icon="terminal"),
    "thinking": Label(_("Thinking")),
    "call": Label(_("Tool calls")),
    "result": Label(_("Tool results")),
    "image": Label(_("Images")),
    "file": Label(_("Files")),
    "other": Label(_("Other")),
    "foldctl": Label(_("Added by foldctl")),
}
SPEAKERS = {
    "user": PARTS["user"],
    "agent": PARTS["assistant"],
    "report": Label(_("Another agent")),
    "notice": Label(_("Added by the client")),
    "tool": Label(_("Tool output")),
    "result": Label(_("Arrived in this result"), icon="alert"),
    "text": Label(_("Arrived in this message"), icon="alert"),
}
TOPICS = {
    "answer": Label(_("Answer")),
    "question": Label(_("Question")),
    "refusal": Label(_("Refusal")),
    "interruption": Label(_("Interruption")),
    "plan": Label(_("Plan")),
    "approved-plan": Label(_("Approved plan")),
    "command": Label(_("Command")),
    "mode": Label(_("Mode")),
    "instructions": Label(_("Instructions")),
    "summary": Label(_("Summary")),
}
MISSES = {
    "revision": _("a revision changed the prompt"),
    "expiry": _("the cache expired during a pause"),
    "client": _("the client changed its prompt or model"),
    "provider": _("the provider did not use its cache"),
}
SOURCES = {
    "absolute": _("set in tokens"),
    "ratio": _("a share of the limit"),
    "default": _("the default"),
    "window": _("the model's window, less its output"),
    "client": _("where this agent compacts by itself"),
    "learned": _("learned from the provider's error"),
    "unknown": _("no window is known for this model"),
}
BRANCHES = {
    "main": _("Main"),
    "retry": _("Retried"),
    "rewind": _("Rewind"),
    "fork": _("Fork"),
    "compaction": _("Compacted by the client"),
    "subagent": _("Sub-agent"),
    "side": _("Side request"),
}
JOB_STATES = {
    "queued": Label(_("Queued"), "muted", "clock"),
    "running": Label(_("Running"), "accent", "play"),
    "done": Label(_("Done"), "good", "check"),
    "failed": Label(_("Failed"), "bad", "alert"),
}
JOBS = {
    "prepare_fold": _("Prepare a revision"),
    "summarize": _("Compact now"),
    "import_logs": _("Import logs"),
    "import_upload": _("Import an upload"),
    "simulate": _("Simulate policies"),
    "deliver_memory": _("Feed the memory store"),
    "make_demo": _("Make the demo"),
}
TABLES: dict[str, Mapping[str, Label | Promise]] = {
    "event": EVENTS,
    "consequence": CONSEQUENCES,
    "reason": REASONS,
    "kind": KINDS,
    "state": STATES,
    "item-state": STRIP_STATES,
    "part": PARTS,
    "miss": MISSES,
    "source": SOURCES,
    "branch": BRANCHES,
    "job-state": JOB_STATES,
    "job": JOBS,
    "speaker": SPEAKERS,
    "topic": TOPICS,
    "subject": SUBJECTS,
    "fate": FATES,
    "preset": descriptions.PRESET_NAMES,
    "mode": descriptions.MODE_NAMES,
}


def label_for(code: str, table: str) -> Label:
    found = TABLES[table].get(code, code)
    return found if isinstance(found, Label) else Label(found)
