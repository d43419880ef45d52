"""Keeping the database and the secret key together.

Under another key, every token would stop working and purged secrets would be archived again, without a word.
"""

from django.conf import settings
from django.contrib.sessions.models import Session as SignIn
from django.utils import timezone

from sessions.errors import Refused
from sessions.models import Installation, Secret, Token, Tombstone
from sessions.services import database
from sessions.services.accounts import audit, lookups


def key_fingerprint() -> str:
    return lookups.key_fingerprint(settings.SECRET_KEY)


def check_key() -> None:
    stored, _ = Installation.objects.get_or_create(pk=1, defaults={"key_fingerprint": key_fingerprint()})
    if stored.key_fingerprint != key_fingerprint():
        raise Refused(
            "This database was made with another secret key. Set FOLDCTL_SECRET_KEY to the one that the other processes"
            " use. If that key is lost or has leaked, run `foldctl accept-key`."
        )


def accept_key() -> bool:
    """Give up all that rests on the old key. Returns False if the key has not changed."""
    with database.writing():
        outdated = Installation.objects.exclude(key_fingerprint=key_fingerprint())
        if not outdated.update(key_fingerprint=key_fingerprint()):
            return False
        Token.objects.filter(revoked_at=None).update(revoked_at=timezone.now())
        for model in (SignIn, Secret, Tombstone):
            model.objects.all().delete()
        audit.record(None, "key-changed")
    return True
