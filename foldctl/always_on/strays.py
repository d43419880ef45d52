"""Addresses of ours that the recorded edits do not explain, as when a provider switcher puts back a saved copy."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldctl.always_on import edits
from foldctl.always_on.edits import SettingEdit
from sessions.agents.base.launch import TOOLS_PATH

if TYPE_CHECKING:
    from django.contrib.auth.models import User

ADDRESS = re.compile(r"(?P<origin>https?://[^/]+)/g/(?P<token>[^/]+)/(?P<name>[^/~]+)[^/]*(?P<path>.*)")


def upstreams_of(user: "User", address: str) -> dict[str, str]:
    """Each upstream's own address, by the gateway URL that stands for it. The store must be open."""
    from sessions.services.accounts import callers
    from sessions.services.upstreams import registry

    usable = (each for each in registry.listed(callers.caller(user.pk)) if each.source != "clash")
    return {address + registry.gateway_path(user, each.name): each.url for each in usable}


def as_edits(path: Path, text: str | None, upstreams: Mapping[str, str]) -> Iterator[SettingEdit]:
    """Yields edits that would explain our addresses in this text. Undoing one leaves the upstream's own address."""
    ours = [found for url in upstreams if (found := ADDRESS.fullmatch(url))]
    with suppress(ValueError):  # `disable` names a file that still holds one
        for keys, value in _settings(edits.parse(path, text), ()):
            if isinstance(value, dict) and any(value.get("url") == each["origin"] + TOOLS_PATH for each in ours):
                url = value["url"]
                yield SettingEdit(
                    keys=keys, value={"url": url}, listed=False, depth=len(keys) - 1, removed="", inserted=url
                )
            elif isinstance(value, str) and (found := ADDRESS.fullmatch(value)):
                own = next((upstreams[each[0]] + found["path"] for each in ours if _is_alike(each, found)), None)
                if own:
                    yield SettingEdit(
                        keys=keys, value=value, listed=False, depth=len(keys), previous=own, removed=own, inserted=value
                    )


def _is_alike(ours: re.Match[str], found: re.Match[str]) -> bool:
    """Whether an address is ours. With both another port and another token, it is another foldctl's."""
    return ours["name"] == found["name"] and (ours["origin"] == found["origin"] or ours["token"] == found["token"])


def _settings(data: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every value at any depth of tables, with its keys."""
    for key, value in data.items() if isinstance(data, dict) else ():
        yield (*keys, key), value
        yield from _settings(value, (*keys, key))
