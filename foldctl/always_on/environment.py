"""The environment variables that the login service keeps. They decide where each key goes."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from foldctl.always_on.records import Service
from sessions.services.upstreams.network import CA_VARIABLES, PROXY_VARIABLES

PATHS = (*CA_VARIABLES, "SSL_CERT_DIR")
PROXIES = (*PROXY_VARIABLES, "NO_PROXY")
OTHERS = ("DATABASE_URL", "REDIS_URL", "FORWARDED_ALLOW_IPS")
SUMMARY = "FOLDCTL_SUMMARY_"
KEY = re.compile(r"FOLDCTL_(SUMMARY_KEY\w*|MEMORY_KEY|TOOLS_TOKEN)")


def is_setting(name: str) -> bool:
    is_ours = name.startswith("FOLDCTL_") and not KEY.fullmatch(name)
    return is_ours or name in (*PATHS, *OTHERS) or name.upper() in PROXIES


def settings_in(env: Mapping[str, str], cwd: Path) -> dict[str, str]:
    """Returns the variables to keep, with paths made absolute and each proxy's name in upper case."""
    found = {name: value for name, value in env.items() if is_setting(name) and name.isupper()}
    found |= {name: env[name.lower()] for name in PROXIES if name.lower() in env}
    return found | {name: str(cwd / env[name]) for name in PATHS if env.get(name)}


def key_hashes(env: Mapping[str, str]) -> dict[str, str]:
    keys = {name: value for name, value in env.items() if KEY.fullmatch(name)}
    return {name: value and hashlib.sha256(value.encode()).hexdigest() for name, value in keys.items()}


def by_hand(service: Service, shell: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment for a server started from this shell, whose variables win over the service's.

    If the shell has a summary key of its own, the service's summary settings are dropped, lest that key go elsewhere.
    """
    key = "FOLDCTL_SUMMARY_KEY"
    has_own_key = bool(shell.get(key)) and key_hashes(shell)[key] != service.keys.get(key)
    kept = {name: value for name, value in service.env.items() if not (has_own_key and name.startswith(SUMMARY))}
    return kept | dict(shell)


def for_server(service: Service, inherited: Mapping[str, str]) -> dict[str, str]:
    """Returns the service's environment: its kept settings, and of the login session's keys only those it was given."""
    strangers = {name for name, hashed in key_hashes(inherited).items() if hashed != service.keys.get(name)}
    others = {name: value for name, value in inherited.items() if not is_setting(name) and name not in strangers}
    return others | service.env
