"""Subscribers pay in quota: what their providers last reported of it."""

import time
from datetime import timedelta

import msgspec
from django.contrib.auth.models import User
from django.utils import timezone
from msgspec import Struct

from sessions.agents.subscriptions import TITLES, Window
from sessions.models import Session
from sessions.services.accounts import permissions

LONGEST_WINDOW = timedelta(days=31)


class Quota(Struct, frozen=True):
    title: str  # the subscription's
    windows: list[Window]
    session: Session  # whose latest request was told this


def of(session: Session) -> Quota | None:
    """Without the windows that have begun again since."""
    if not session.subscription:
        return None
    now = time.time()
    windows = [each for each in msgspec.convert(session.quota, list[Window]) if (each.resets_at or now) >= now]
    return Quota(TITLES.get(session.subscription, ""), windows, session) if windows else None


def latest(user: User) -> list[Quota]:
    """One for each of the person's subscriptions. A quota is the account's, so the newest report stands."""
    recent = permissions.sessions_for(user, "own").filter(active_at__gt=timezone.now() - LONGEST_WINDOW)
    reported = recent.exclude(quota=[]).order_by("-active_at")
    newest = (reported.filter(subscription=name).first() for name in TITLES)
    return [quota for session in newest if session and (quota := of(session))]
