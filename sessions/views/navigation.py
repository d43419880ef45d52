"""The links of the sidebar and the tabs."""

from typing import Literal, NamedTuple

from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _

from sessions.services.reports.activity import troubles


class Link(NamedTuple):
    name: str  # of its URL, which takes the session's id if the link is a session's tab
    label: Promise
    icon: str
    also: tuple[str, ...] = ()  # names of other URLs on which it is the current one
    only: Literal["", "admin", "owner"] = ""

    @property
    def url_names(self) -> tuple[str, ...]:
        return self.name, *self.also


def _url_names(tabs: list[Link]) -> tuple[str, ...]:
    return tuple(name for tab in tabs for name in tab.url_names)


SESSION_TABS = [
    Link("session", _("Profile"), "chart"),
    Link("timeline", _("Timeline"), "clock"),
    Link("archive", _("Archive"), "archive", ("one-message", "raw", "part", "tier", "session-search")),
    Link("requests", _("Requests"), "compare", ("request", "request-head", "request-added")),
    Link("session-simulation", _("Simulate"), "flask", ("session-simulation-run",)),
    Link("session-policy", _("Policy"), "sliders", ("session-policy-import",), "owner"),
    Link("session-settings", _("Settings"), "settings", ("share-session", "rename"), "owner"),
]
SETTINGS_TABS = [
    Link("account", _("Account"), "user"),
    Link("tokens", _("Tokens"), "key"),
    Link("data", _("Data"), "disk", ("retention", "purge")),
    Link("users", _("Users"), "users", only="admin"),
    Link("audit", _("Audit trail"), "shield"),
]
MENUS = {
    "work": [
        Link("overview", _("Overview"), "home"),
        Link("approvals", _("Approvals"), "inbox", ("revision",)),
        Link("sessions", _("Sessions"), "message", ("branches", "damaged", "verify", *_url_names(SESSION_TABS))),
        Link("costs", _("Costs"), "coin"),
        Link("search", _("Search"), "search"),
    ],
    "setup": [
        Link("connect", _("Connect"), "plug"),
        Link("import", _("Import"), "upload", ("upload",)),
        Link("policy", _("Policy"), "sliders", ("policy-import",)),
        Link("simulation", _("Simulate"), "flask", ("simulation-run",)),
        Link("settings", _("Settings"), "settings", _url_names(SETTINGS_TABS)),
    ],
    "system": [
        Link("jobs", _("Jobs"), "jobs"),
        Link("decisions", _("Decisions"), "list"),
    ],
    "session": SESSION_TABS,
    "settings": SETTINGS_TABS,
}


def lists_system(request: HttpRequest) -> bool:
    """Whether the sidebar has the "system" menu, which a lone user needs only when something is wrong."""
    user = request.user
    assert isinstance(user, User)
    match = request.resolver_match
    if match and match.url_name in _url_names(MENUS["system"]):
        return True
    if User.objects.filter(is_active=True).exclude(pk=user.pk).exists():
        return True
    return bool(troubles.of_user(user))
