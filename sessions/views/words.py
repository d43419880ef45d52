"""What pages call the engine's marks, reasons and states. A code that is not listed is shown as it is."""

from collections.abc import Mapping
from typing import NamedTuple

from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _


class Word(NamedTuple):
    label: str | Promise
    tone: str = "muted"
    icon: str = "info"

    def __str__(self) -> str:
        return str(self.label)


MARKS = {
    "folded": Word(_("Folded"), "fold", "fold"),
    "summarized": Word(_("Summarized"), "summary", "summary"),
    "released": Word(_("Released"), "release", "release"),
    "would-fold": Word(_("Proposed"), "accent", "inbox"),
    "folding": Word(_("Prepared"), "accent", "clock"),
    "approved": Word(_("Approved"), "good", "check"),
    "rejected": Word(_("Rejected"), "muted", "x"),
    "undone": Word(_("Undone"), "muted", "undo"),
    "superseded": Word(_("Superseded"), "muted", "retry"),
    "release-queued": Word(_("Release queued"), "release", "clock"),
    "compact-queued": Word(_("Summary asked for"), "summary", "clock"),
    "pinned": Word(_("Pinned"), "accent", "pin"),
    "unpinned": Word(_("Unpinned"), "muted", "pin"),
    "reminded": Word(_("Model reminded"), "muted", "bell"),
    "verified": Word(_("Summary checked"), "summary", "check"),
    "tool": Word(_("Context tool"), "accent", "terminal"),
    "idle": Word(_("Idle")),
    "no-safe-cut": Word(_("No safe cut")),
    "profile": Word(_("Profile")),
    "thinking-dropped": Word(_("Thinking dropped")),
    "passed-through": Word(_("Passed through")),
    "pruned": Word(_("Results pruned"), "muted", "release"),
    "purged": Word(_("Text purged"), "warn", "trash"),
    "withheld": Word(_("Deleted text withheld"), "warn", "trash"),
    "near-limit": Word(_("Near the limit"), "warn", "alert"),
    "overflow": Word(_("Refused as too long"), "warn", "alert"),
    "error": Word(_("Fault in foldctl"), "bad", "alert"),
    "archive-failed": Word(_("Archive write failed"), "bad", "alert"),
    "index-failed": Word(_("Tier file not written"), "warn", "alert"),
    "no-meter": Word(_("Tokens cannot be counted"), "bad", "alert"),
    "summary-failed": Word(_("Summary failed"), "warn", "alert"),
}
# What a failure leaves unaffected, or what to do about it.
CONSEQUENCES = {
    "near-limit": _("Nothing folds without approval here. Approve a fold before the provider refuses a request."),
    "overflow": _("The provider would not take a request of this size. foldctl folds and retries if the mode allows."),
    "error": _("The request still went to the provider. The server's log has the details."),
    "archive-failed": _("Nothing was folded, and the request went on. Check the disk and the database."),
    "index-failed": _("The fold went ahead, and its index is still in the database."),
    "no-meter": _("Messages are still archived, but nothing is folded. Run foldctl doctor."),
    "summary-failed": _("foldctl made a fold in its place."),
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
    "held": _("a person rejected or undid a revision"),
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
    "backlog": _("many old tool results had built up"),
    "pressure": _("the prompt was nearing the trigger"),
    "stale": _("old tool results had stayed for many steps"),
    "effective": _("the next prompt was smaller"),
    "ineffective": _("the next prompt was no smaller"),
    "route_changed": _("the model changed before it could be measured"),
    "no_way_back": _("the model has no tool to fetch folded text back, so only the limit causes a fold"),
    "client_edit": _("the client changed a message in it"),
    "foreign_text": _("it held another conversation's text"),
    "refold": _("an earlier fold had to be replaced"),
    "by_client": _("the client decided"),
}
NEXT_STEPS = {
    "below_trigger": _("It folds once the prompt passes the trigger."),
    "short_session": _("Short sessions are left as they are. It looks again after each reply."),
    "not_paid_back": _("It acts once more history has built up, or the cache expires anyway."),
    "mid_turn": _("It looks again when your next message arrives."),
    "held": _("Only the limit, or a fold that you ask for, starts another."),
    "mode_off": _("Set the mode to auto or review to have it fold again."),
    "disabled": _("Choose Compact now to make one."),
}
KINDS = {
    "fold": Word(_("Fold"), "fold", "fold"),
    "summary": Word(_("Summary"), "summary", "summary"),
    "release": Word(_("Release"), "release", "release"),
}
STATES = {
    "proposed": Word(_("Proposed"), "accent", "inbox"),
    "approved": Word(_("Approved"), "good", "clock"),
    "applied": Word(_("Applied"), "good", "check"),
    "undone": MARKS["undone"],
    "rejected": MARKS["rejected"],
    "superseded": MARKS["superseded"],
}
ITEM_STATES = {
    "available": Word(_("In context"), "kept", "eye"),
    "queued": MARKS["release-queued"],
    "released": MARKS["released"],
    "folded": MARKS["folded"],
    "summarized": MARKS["summarized"],
    "omitted": Word(_("Left out by the client"), "muted", "branch"),
    "elsewhere": Word(_("On another branch"), "muted", "branch"),
}
FATES = ITEM_STATES | {
    "kept": Word(_("Kept"), "kept"),
    "index": Word(_("Index"), "fold written"),
    "summary": Word(_("Summary"), "summary written"),
}
PARTS = {
    "system": Word(_("System and tools"), icon="settings"),
    "user": Word(_("User"), icon="user"),
    "assistant": Word(_("Assistant"), icon="spark"),
    "tool": Word(_("Tool results"), icon="terminal"),
    "thinking": Word(_("Thinking")),
    "call": Word(_("Tool calls")),
    "result": Word(_("Tool results")),
    "image": Word(_("Images")),
    "file": Word(_("Files")),
    "other": Word(_("Other")),
    "foldctl": Word(_("Added by foldctl")),
}
SPEAKERS = {
    "user": PARTS["user"],
    "agent": PARTS["assistant"],
    "report": Word(_("Another agent")),
    "notice": Word(_("Added by the client")),
    "tool": Word(_("Tool output")),
    "result": Word(_("Arrived in this result"), icon="alert"),
    "text": Word(_("Arrived in this message"), icon="alert"),
}
TOPICS = {
    "answer": Word(_("Answer")),
    "question": Word(_("Question")),
    "refusal": Word(_("Refusal")),
    "interruption": Word(_("Interruption")),
    "plan": Word(_("Plan")),
    "approved-plan": Word(_("Approved plan")),
    "command": Word(_("Command")),
    "mode": Word(_("Mode")),
    "instructions": Word(_("Instructions")),
    "summary": Word(_("Summary")),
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
    "queued": Word(_("Queued"), "muted", "clock"),
    "running": Word(_("Running"), "accent", "play"),
    "done": Word(_("Done"), "good", "check"),
    "failed": Word(_("Failed"), "bad", "alert"),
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
TABLES: dict[str, Mapping[str, Word | Promise]] = {
    "mark": MARKS,
    "consequence": CONSEQUENCES,
    "reason": REASONS,
    "kind": KINDS,
    "state": STATES,
    "fate": FATES,
    "part": PARTS,
    "miss": MISSES,
    "source": SOURCES,
    "branch": BRANCHES,
    "job-state": JOB_STATES,
    "job": JOBS,
    "speaker": SPEAKERS,
    "topic": TOPICS,
}


def word(code: str, table: str) -> Word:
    found = TABLES[table].get(code, code)
    return found if isinstance(found, Word) else Word(found)
