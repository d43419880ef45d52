"""Hashes keyed by the server's secret key, so that the database alone cannot test a guess."""

import hashlib
from functools import cache

from django.utils.crypto import salted_hmac


def keyed(data: bytes, size: int = 16) -> bytes:
    return hashlib.blake2b(data, digest_size=size, key=_key()).digest()


def keyed_number(data: bytes) -> int:
    return int.from_bytes(keyed(data, 8), signed=True)


@cache
def _key() -> bytes:
    return salted_hmac("foldctl.removal", "", algorithm="sha256").digest()
