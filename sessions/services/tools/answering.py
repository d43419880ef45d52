"""Running the calls to the context tools that a program has reported."""

from django.contrib.auth.models import User

from sessions.engine.messages import Block, Message, label
from sessions.errors import NotFound
from sessions.protocols.wire import Answer
from sessions.services.archive import situations, store
from sessions.services.tools import toolbox
from sessions.services.users import access

CHANGING_TOOLS = ("context_release", "context_compact")


def level_for(tool: str) -> access.Level:
    return "approve" if tool in CHANGING_TOOLS else "view"


def answer(user: User, session_id: int, call_id: str) -> tuple[str, Answer]:
    """Run a reported call to a context tool, as the gateway would have. Returns its protocol too."""
    access.session_for(user, session_id)
    branch, message, place = _find_call(session_id, call_id)
    snapshot = situations.snapshot(session_id, branch)
    call: Block = snapshot.archive.read([message])[0][place]
    access.session_for(user, session_id, level_for(call.tool))
    return snapshot.protocol, toolbox.answer(session_id, branch, call, [message])


def _find_call(session_id: int, call_id: str) -> tuple[int, Message, int]:
    with store.reading(session_id) as state:
        for branch in sorted(state.branches.values(), key=lambda branch: branch.active_at, reverse=True):
            for message in reversed(branch.history):
                for place, part in enumerate(message.parts):
                    if (part.kind, part.call) == ("call", call_id) and part.tool in toolbox.TOOLS:
                        return branch.number, message, place
    raise NotFound(
        "Session {session} has no call {call!r} to a context tool. Report its reply first.",
        session=session_id,
        call=label(call_id),
    )
