"""Each trouble's cause and remedy in words, for `status`, `doctor` and the pages.

Most keys are values of `Session.obstacle`, which `proxy/obstacles.py` sets. `status` needs this without Django.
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
FAILURES = {
    "access_refused": Obstacle(
        _("Access refused"),
        _("Check the agent's key or login. foldctl passes it on unchanged."),
    ),
    "payment_required": Obstacle(_("Payment required"), _("Check the credit on your account with the provider.")),
    "not_found": Obstacle(_("Not found"), _("Check the model's name and the upstream's address.")),
    "rate_limited": Obstacle(_("Rate limit or quota reached"), _("Wait for the limit to reset, or check your plan.")),
    "no_answer": Obstacle(_("No answer from the provider"), _("Run foldctl doctor to check the way to the upstream.")),
    "broke_off": Obstacle(_("The reply broke off"), _("Have the agent try again. If it goes on, run foldctl doctor.")),
    "web_page": Obstacle(
        _("The upstream answered with a web page"),
        _("Check that its address is the API's, and that no sign-in page stands before it."),
    ),
    "provider_failed": Obstacle(
        _("The provider failed"),
        _("It may be overloaded or down. Have the agent try again later."),
    ),
    "refused": Obstacle(_("Request refused"), _("The agent was given the provider's own error, which says why.")),
    "too_long": Obstacle(
        _("Refused as too long"),
        _("Choose Compact now on its page, or have the agent compact its history."),
    ),
    "too_long_until_approved": Obstacle(
        _("Refused as too long"),
        _("Approving the proposal unblocks it. Then have the agent try again."),
    ),
    "aside_failed": Obstacle(_("A sub-agent's request failed"), _("The session's timeline says why.")),
    "token_revoked": Obstacle(
        _("The agent's gateway token was revoked"),
        _("Run foldctl enable again, or restart the agent with foldctl run. foldctl url prints the current address."),
    ),
    "turned_away": Obstacle(_("foldctl turned the request away"), _("It did not reach the provider.")),
}
OBSTACLES = FAILURES | {
    "near_limit": Obstacle(
        _("Near the limit"),
        _("Nothing folds without approval here. Approve a fold before the provider refuses a request."),
    ),
    "near_limit_until_approved": Obstacle(
        _("Near the limit"),
        _("Approve the proposal before the provider refuses a request."),
    ),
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
    "passing_fault": Obstacle(
        _("Fault in foldctl"),
        _("Check the disk and the database. The session's timeline and the server's log say more."),
    ),
    "jobs_late": Obstacle(_("Jobs are overdue"), _("Restart the server, or with REDIS_URL, start foldctl worker.")),
    "job_failed": Obstacle(_("A job failed"), _("Retry it once the cause is mended.")),
}
ON_APPROVAL = {"too_long": "too_long_until_approved", "near_limit": "near_limit_until_approved"}
UNLISTED = Obstacle(_("Not folding"), _("The session's timeline says why."))


def translated(session_id: int, code: str, translate: Callable[[str], str]) -> Obstacle:
    cause, remedy = map(translate, OBSTACLES.get(code, UNLISTED))
    return Obstacle(cause, remedy.format(session=session_id))


def current(code: str, paused: bool, proposed: bool, approved: bool) -> str:
    """Return what has become of a stored obstacle through a person's acts since. `proposed` is of a revision."""
    if code in ON_APPROVAL and approved:
        code = ""
    elif code in ON_APPROVAL:
        return ON_APPROVAL[code] if proposed else code
    return "paused" if paused and code not in FAILURES else code


def in_english(session_id: int, code: str) -> str:
    """Return the cause and the remedy on one line, or "" if there is no trouble."""
    return ". ".join(translated(session_id, code, str)) if code else ""
