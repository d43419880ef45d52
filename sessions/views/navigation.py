"""Each module of this package may list `urlpatterns` and `links`; they are found here."""

import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal, NamedTuple

from django.utils.functional import Promise

# The three groups of the sidebar, the tabs of a session, and the tabs of the settings.
Place = Literal["work", "tune", "system", "session", "settings"]


class Link(NamedTuple):
    place: Place
    order: int
    name: str  # of its URL, which takes the session's id if the link is a session's tab
    label: Promise
    icon: str = ""
    also: tuple[str, ...] = ()  # names of other URLs on which it is the current one
    only: Literal["", "admin", "owner"] = ""


def modules() -> list[ModuleType]:
    package = import_module("sessions.views")
    names = [found.name for found in pkgutil.iter_modules(package.__path__) if found.name != "urls"]
    return [import_module(f"sessions.views.{name}") for name in names]


@cache
def links_in(place: Place) -> list[Link]:
    found = [link for module in modules() for link in getattr(module, "links", ()) if link.place == place]
    return sorted(found, key=lambda link: link.order)
