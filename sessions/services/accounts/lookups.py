"""The local user, their gateway address, and the secret key's signatures, without Django.

`foldctl status` and `foldctl url` would spend most of their time loading it. The other services use these too.
"""

import hashlib
import hmac
from collections.abc import Callable, Sequence
from typing import Any

Fetch = Callable[[str, Sequence[Any]], tuple[Any, ...] | None]  # as `database.fetch`

GATEWAY_PREFIX = "fg"
STANDING_NAME = "default"  # of the gateway token that Connect and the commands show; any other is shown only once
FIRST_ADMIN = "SELECT id FROM auth_user WHERE is_active AND is_superuser ORDER BY id LIMIT 1"
NAMED_USER = "SELECT id FROM auth_user WHERE is_active AND username = %s"
STANDING_TOKEN = (
    "SELECT nonce FROM agent_sessions_token"
    " WHERE user_id = %s AND name = %s AND kind = 'gateway' AND revoked_at IS NULL ORDER BY id LIMIT 1"
)


def user_id(fetch: Fetch, name: str | None) -> int | None:
    """Returns the id of the active user of this name or, with no name, of the first admin."""
    if name and not name.isprintable():  # a database refuses some such characters
        return None
    row = fetch(FIRST_ADMIN, []) if name is None else fetch(NAMED_USER, [name])
    return row[0] if row else None


def standing_nonce(fetch: Fetch, user_id: int) -> str | None:
    row = fetch(STANDING_TOKEN, [user_id, STANDING_NAME])
    return row[0] if row else None


def token_text(key: str, prefix: str, nonce: str) -> str:
    return f"{prefix}_{nonce}{_signature(key, 'foldctl.token', prefix + nonce)[:32]}"


def gateway_path(key: str, nonce: str, upstream: str) -> str:
    return f"/g/{token_text(key, GATEWAY_PREFIX, nonce)}/{upstream}"


def key_fingerprint(key: str) -> str:
    return _signature(key, "foldctl.installation", "")


def _signature(key: str, salt: str, value: str) -> str:
    """It must equal Django's `salted_hmac`, which signed the tokens that people already hold."""
    return hmac.new(hashlib.sha256((salt + key).encode()).digest(), value.encode(), "sha256").hexdigest()
