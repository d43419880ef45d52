"""Why a session does not fold, and what to do about it, for `status`, `doctor` and the pages.

The keys are the values of `Session.obstacle`, which `proxy/obstacles.py` sets. `status` needs this without Django.
"""

from collections.abc import Callable
from typing import NamedTuple


class Obstacle(NamedTuple):
    cause: str
    remedy: str  # `{session}` stands for the session's id


def gettext_noop(text: str) -> str:
    """Marks a text for the catalogue, as Django's function of this name does."""
    return text


_ = gettext_noop
OBSTACLES = {
    "mode_off": Obstacle(
        _("Not folding: the mode is off"),
        _("Run foldctl policy set mode=auto --session {session}."),
    ),
    "paused": Obstacle(
        _("Not folding: paused"),
        _("Run foldctl review resume {session}."),
    ),
    "rejected": Obstacle(
        _("Not folding: the last proposal was rejected"),
        _("Choose Compact now on its page, or wait for the next proposal."),
    ),
    "mid_turn": Obstacle(
        _("Not folding: the policy waits for the turn to end"),
        _("Run foldctl policy set turn_start_only=false --session {session}."),
    ),
    "disabled": Obstacle(
        _("Not folding: automatic summaries are off"),
        _("Run foldctl policy set summary_auto=true --session {session}."),
    ),
    "too_little_to_remove": Obstacle(
        _("Not folding: most of the prompt must stay"),
        _("Unpin items, give the agent fewer tools and instructions, or lower keep_recent."),
    ),
    "subscription": Obstacle(
        _("Folding only at the limit: the agent has no context tools"),
        _(
            "On a subscription, the agent gets the tools from foldctl run or enable: check its MCP server fold. "
            "If you pay by the token, send the header x-foldctl-billing: api."
        ),
    ),
    "tools_denied": Obstacle(
        _("Folding only at the limit: the agent lacks context_expand, or its last call failed"),
        _("Allow the tools of the MCP server fold, then have the model call context_expand."),
    ),
    "tools_off": Obstacle(
        _("Folding only at the limit: the policy gives this client no context tools"),
        _("Run foldctl policy set tools=always --session {session}."),
    ),
    "tools_refused": Obstacle(
        _("Folding only at the limit: the provider refused the context tools"),
        _("To try them again, forget what was learned about the model on the Policy page."),
    ),
    "no_way_back": Obstacle(
        _("Folding only at the limit: the model has no context_expand"),
        _("Have the client declare that tool, or none of the context tools, and send back each reply as it came."),
    ),
    "as_sent": Obstacle(
        _("Not folding: the provider refused the folded request"),
        _("foldctl tries again later. To try now, forget what was learned on the session's Policy tab."),
    ),
    "server_held": Obstacle(
        _("Not folding: history held by the provider"),
        _(
            "In the Vercel AI SDK, set store: false under providerOptions.openai. "
            "Other clients must send no previous_response_id, conversation, item_reference, prompt or background."
        ),
    ),
    "thread": Obstacle(
        _("Not folding: history held by the provider"),
        _("Give the anthropic SDK's tool_runner thread=False. Other clients must send no thread."),
    ),
    "worker_late": Obstacle(
        _("Not folding: the worker is busy or has stopped"),
        _("Restart the server, or with REDIS_URL, start foldctl worker."),
    ),
    "fault": Obstacle(
        _("Not folding: a fault in foldctl"),
        _("Check the disk and the database. The session's timeline and the server's log say more."),
    ),
}
UNLISTED = Obstacle(_("Not folding"), _("The session's timeline says why."))


def translated(session_id: int, code: str, translate: Callable[[str], str]) -> Obstacle:
    cause, remedy = map(translate, OBSTACLES.get(code, UNLISTED))
    return Obstacle(cause, remedy.format(session=session_id))


def in_english(session_id: int, code: str, paused: bool) -> str:
    """Return the cause and the remedy on one line, or "" if nothing keeps the session from folding."""
    if paused:
        code = "paused"
    return ". ".join(translated(session_id, code, str)) if code else ""
