"""The audit trail: who did what to whose data."""

import logging
from functools import partial
from typing import Literal

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet

from sessions.models import AuditEntry, Session

logger = logging.getLogger(__name__)
Action = Literal[
    "approved", "rejected", "undone", "policy-changed", "deleted", "purged", "retention-changed", "shared", "unshared",
    "token-created", "token-revoked", "user-created", "user-changed", "user-deleted", "password-changed",
    "password-reset", "signed-in", "restored", "key-changed", "logs-followed", "logs-unfollowed", "upstream-added",
    "upstream-removed", "summary-model-changed", "paused", "resumed", "compacted", "retried", "pinned", "unpinned",
    "released", "release-cancelled", "learned-forgotten",
]  # fmt: skip


def record(
    actor: User | None, action: Action, session_id: int | None = None, owner: User | None = None, **detail: object
) -> None:
    """Call this in the transaction that makes the change. `detail` must hold none of a session's text."""
    whose = owner or actor
    line = partial(logger.info, "%s by user %s, in session %s", action, actor and actor.pk, session_id)
    transaction.on_commit(line)
    owner_id = Session.objects.values_list("owner_id", flat=True).get(pk=session_id) if session_id else None
    AuditEntry.objects.create(
        action=action, actor=actor, by=actor.get_username() if actor else "", session=session_id, detail=detail,
        owner_id=owner_id or (whose.pk if whose else None),
    )  # fmt: skip


def trail(user: User, action: str = "", session_id: int | None = None) -> QuerySet[AuditEntry]:
    """Newest first: everything for an admin; for others, what they did and what was done to their data."""
    entries = AuditEntry.objects.select_related("owner").order_by("-pk")
    entries = entries.filter(
        **{name: value for name, value in {"action": action, "session": session_id}.items() if value}
    )
    return entries if user.is_superuser else entries.filter(Q(actor=user) | Q(owner=user))
