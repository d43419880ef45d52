"""The session that a person names on the command line."""

from sessions.engine.messages import clean
from sessions.errors import NotFound
from sessions.models import Session


def session_named(owner_id: int, name: str) -> Session:
    """By its number, by the agent's own id, or by enough of the start of that id."""
    own, name = Session.objects.filter(owner_id=owner_id), clean(name)
    if name.isdecimal() and len(name) < 8:  # a mistyped number must not find the id that starts with it
        found = list(own.filter(pk=int(name))) or list(own.filter(key=name))
    else:
        found = list(own.exclude(key="").filter(key=name)) or list(own.filter(key__startswith=name or " ")[:2])
    if len(found) > 1:
        raise NotFound(
            "More than one session's id starts with {name!r}. Give more of it, or the session's number.", name=name
        )
    if not found:
        raise NotFound(
            "There is no session {name!r}. Give its number, as in its page's address, or the agent's id.", name=name
        )
    return found[0]
