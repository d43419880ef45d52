"""Checking a password, no more often than a person would need."""

import ipaddress
from contextlib import suppress
from datetime import timedelta

from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.utils import timezone

from sessions.engine.messages import clean
from sessions.errors import Refused
from sessions.models import SignInAttempt
from sessions.services.archive import rows
from sessions.services.removal.scrubbing import keyed_number

WINDOW = timedelta(minutes=15)
# Wrong passwords in a window. The tightest limit needs both, so that a stranger cannot easily lock a person out.
PER_NAME_AND_ADDRESS, PER_ADDRESS, PER_NAME = 5, 30, 50


class Throttled(Refused):
    pass


def check(name: str, password: str, address: str) -> User | None:
    """The active user whose password this is. A name that does not exist is treated like one that does."""
    name, address = User.normalize_username(clean(name).strip()), _network(address)
    hashed = keyed_number(name.casefold().encode())
    by_name, by_address = SignInAttempt.objects.filter(name=hashed), SignInAttempt.objects.filter(address=address)
    with rows.writing():  # before the slow check, so that attempts made side by side count each other
        SignInAttempt.objects.filter(at__lt=timezone.now() - WINDOW).delete()
        attempt = SignInAttempt.objects.create(name=hashed, address=address)
    limits = ((by_name & by_address, PER_NAME_AND_ADDRESS), (by_address, PER_ADDRESS), (by_name, PER_NAME))
    if any(attempts.count() > most for attempts, most in limits):
        with rows.writing():
            attempt.delete()
        raise Throttled("Too many wrong passwords. Try again in 15 minutes.")
    user = authenticate(username=name, password=password)
    if not isinstance(user, User):
        return None
    with rows.writing():
        (by_name & by_address).delete()
    return user


def _network(address: str) -> str:
    """One IPv6 subscriber has a whole /64."""
    with suppress(ValueError):
        if isinstance(parsed := ipaddress.ip_address(address), ipaddress.IPv6Address):
            return str(parsed.ipv4_mapped or ipaddress.ip_network((parsed, 64), strict=False))
    return clean(address[:64])
