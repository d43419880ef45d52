"""Errors in the viewer's language."""

from django.utils.translation import gettext

from sessions.engine.history.messages import clean
from sessions.errors import Translatable
from sessions.views.labels import STATES

STATE_PARAMS = ("state", "new_state")  # these hold a revision's state, for which pages have labels


def translated(text: Translatable | str) -> str:
    if isinstance(text, str):
        return gettext(clean(text))
    return _translation(text) or clean(str(text))


def stored_error(english: str, stored: object) -> str:
    """`stored` is from `Translatable.as_json`. Older rows lack it, and an imported one may hold anything."""
    try:
        translation = _translation(Translatable.from_json(stored)) if isinstance(stored, dict) else None
    except (LookupError, TypeError, ValueError):
        translation = None
    return translation or translated(str(english))


def _translation(text: Translatable) -> str | None:
    message = gettext(text.message)
    if message == text.message:
        return None
    return clean(message.format(**{name: _param(name, value) for name, value in text.params.items()}))


def _param(name: str, value: object) -> object:
    if isinstance(value, Translatable):
        return _translation(value) or value.message
    return STATES.get(str(value), value) if name in STATE_PARAMS else value
