"""A policy layer as a person has edited it: saving it, or simulating it first."""

from django.contrib.auth.models import User
from msgspec import Struct

from sessions.engine.conditions.policy import Resolved
from sessions.models import PolicyLayer, Session
from sessions.services.policy import policies
from sessions.services.reports.editor import policy_editor

LABEL = "draft"  # among a simulation's policies


class Draft(Struct, frozen=True):
    model: str
    session: int | None
    before: dict[str, object]  # the layer when its editor was opened
    settings: dict[str, object]

    def scope(self, user: User) -> policy_editor.Scope:
        return policy_editor.scope(user, self.model, self.session)

    def over(self, layer: dict[str, object]) -> dict[str, object]:
        """A layer with this draft's edits, and with whatever else has been set in it meanwhile."""
        edited = policies.differing(self.before, self.settings)
        kept = {name: value for name, value in layer.items() if name not in edited}
        return kept | {name: value for name, value in self.settings.items() if name in edited}


def save(user: User, draft: Draft) -> list[str]:
    """Returns the settings that stay as they were set elsewhere while the draft was open."""
    layer = policy_editor.edit(draft.scope(user), draft.over)
    return policies.differing(draft.settings, layer)


def covers(draft: Draft, session: Session) -> bool:
    return not draft.model or policies.matches(session.model, draft.model)


def in_session(draft: Draft, session: Session) -> dict[str, object]:
    """All that the layers would set for a session once the draft was saved."""
    found = resolved(draft, session, session.model)
    return {name: getattr(found.policy, name) for name, by in found.sources.items() if by != "preset"}


def resolved(draft: Draft, session: Session, model: str) -> Resolved:
    """For one of a session's models, once the draft was saved."""
    layers = PolicyLayer.objects.filter(owner_id=session.owner_id)
    stored = policies.layer(session.user_id, draft.model, draft.session)
    edited = PolicyLayer(model=draft.model, session_id=draft.session, settings=draft.over(stored))
    others = layers.exclude(model=draft.model, session=draft.session)
    return policies.combine([*others, edited], model, session.pk)
