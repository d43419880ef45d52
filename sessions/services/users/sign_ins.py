"""Sign-ins, and the one-time links that make them."""

import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session as SignIn
from django.utils import timezone

from sessions.models import SignInLink
from sessions.services.archive import rows

LINK_LIFETIME = timedelta(hours=1)


def sign_in_path(user: User) -> str:
    secret = secrets.token_urlsafe(32)
    with rows.writing():
        SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
        SignInLink.objects.create(user=user, digest=_hashed(secret), expires_at=timezone.now() + LINK_LIFETIME)
    return f"/sign-in/{secret}/"


def redeem_link(secret: str) -> User | None:
    with rows.writing():
        links = SignInLink.objects.filter(digest=_hashed(secret), expires_at__gt=timezone.now(), user__is_active=True)
        link = links.select_related("user").first()
        return link.user if link and link.delete()[0] else None


def end_all(user: User) -> None:
    """Sign the user out of every browser, and void their unused links."""
    theirs = [each.pk for each in SignIn.objects.all() if each.get_decoded().get(SESSION_KEY) == str(user.pk)]
    with rows.writing():
        SignIn.objects.filter(pk__in=theirs).delete()
        SignInLink.objects.filter(user=user).delete()


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
