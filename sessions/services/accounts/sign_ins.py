"""Signing in: by a one-time link, or by a password that is checked no more often than a person would need."""

import hashlib
import ipaddress
import secrets
from contextlib import suppress
from datetime import timedelta

from django.contrib.auth import SESSION_KEY, authenticate
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session as SignIn
from django.utils import timezone

from sessions.engine.history.messages import clean
from sessions.errors import Refused
from sessions.models import SignInAttempt, SignInLink
from sessions.services import database
from sessions.services.hashes import keyed_number

LINK_LIFETIME = timedelta(hours=1)
WINDOW = timedelta(minutes=15)
# Wrong passwords in a window. The tightest limit needs both, so that a stranger cannot easily lock a person out.
PER_NAME_AND_ADDRESS = 5
PER_ADDRESS = 30
PER_NAME = 50


def sign_in_path(user: User) -> str:
    secret = secrets.token_urlsafe(32)
    with database.writing():
        SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
        SignInLink.objects.create(user=user, digest=_hashed(secret), expires_at=timezone.now() + LINK_LIFETIME)
    return f"/sign-in/{secret}/"


def redeem_link(secret: str) -> User | None:
    with database.writing():
        links = SignInLink.objects.filter(digest=_hashed(secret), expires_at__gt=timezone.now(), user__is_active=True)
        link = links.select_related("user").first()
        return link.user if link and link.delete()[0] else None


def end_all(user: User) -> None:
    """Sign the user out of every browser, and void their unused links."""
    theirs = [each.pk for each in SignIn.objects.all() if each.get_decoded().get(SESSION_KEY) == str(user.pk)]
    with database.writing():
        SignIn.objects.filter(pk__in=theirs).delete()
        SignInLink.objects.filter(user=user).delete()


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Throttled(Refused):
    pass


def check(name: str, password: str, address: str) -> User | None:
    """The active user whose password this is. A name that does not exist is treated like one that does."""
    name = User.normalize_username(clean(name).strip())
    address = _network(address)
    hashed = keyed_number(name.casefold().encode())
    by_name = SignInAttempt.objects.filter(name=hashed)
    by_address = SignInAttempt.objects.filter(address=address)
    with database.writing():  # before the slow check, so that attempts made side by side count each other
        SignInAttempt.objects.filter(at__lt=timezone.now() - WINDOW).delete()
        attempt = SignInAttempt.objects.create(name=hashed, address=address)
    limits = ((by_name & by_address, PER_NAME_AND_ADDRESS), (by_address, PER_ADDRESS), (by_name, PER_NAME))
    if any(attempts.count() > most for attempts, most in limits):
        with database.writing():
            attempt.delete()
        raise Throttled("Too many wrong passwords. Try again in 15 minutes.")
    user = authenticate(username=name, password=password)
    if not isinstance(user, User):
        return None
    with database.writing():
        (by_name & by_address).delete()
    return user


def _network(address: str) -> str:
    """Returns the address to count attempts under. For IPv6 that is its /64, which one subscriber holds."""
    with suppress(ValueError):
        if isinstance(parsed := ipaddress.ip_address(address), ipaddress.IPv6Address):
            return str(parsed.ipv4_mapped or ipaddress.ip_network((parsed, 64), strict=False))
    return clean(address[:64])
