"""An act applies to what the person saw: a form carries the values that it would replace, as its page showed them.

A template puts `{% version "title" session %}` in the form, and its view calls `title(session).check(request)`.
A form needs none if it only adds something, or names a thing that never changes, such as a token or an item.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from django import template
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext as _

from sessions.errors import Stale
from sessions.models import Revision, Session
from sessions.services.accounts import callers, permissions
from sessions.services.policy import policies
from sessions.services.retention import expiry
from sessions.views.forms.base import VersionForm
from sessions.views.forms.policy import named

register = template.Library()


class Version(NamedTuple):
    values: Mapping[str, object]
    describe: Callable[[str, Any], str]  # how things stand, given a name and its value or None

    @property
    def field(self) -> str:
        return format_html('<input type="hidden" name="shown" value="{}">', json.dumps(self.values))

    def check(self, request: HttpRequest, matters: Callable[[str], bool] = lambda name: True) -> None:
        """Raises Stale if a value that matters to the act is not the one that the form showed."""
        shown = VersionForm.read(request)["shown"]
        names = [] if shown is None else policies.differing(shown, self.values)
        if changes := [self.describe(name, self.values.get(name)) for name in names if matters(name)]:
            raise Stale(
                "Nothing was changed, because the page was out of date. {changes}",
                changes=" ".join(dict.fromkeys(changes)),
            )


def policy(user: User, session: Session | None = None, models: Iterable[str] = ("",)) -> Version:
    """Of a session's layer, or of the layers of these model patterns, where "" is the user's own."""
    layers = {model: policies.layer(user.pk, model, session.pk if session else None) for model in models}
    values = {f"{model} {name}".strip(): value for model, layer in layers.items() for name, value in layer.items()}
    return Version(values, describe_setting)


def preset(user: User, session: Session | None = None) -> Version:
    """Of the preset in force, whichever layer sets it."""
    caller = callers.caller(user.pk)
    resolved = policies.resolved(caller, session.model, session.pk) if session else policies.resolved(caller)
    return Version({"preset": resolved.policy.preset}, describe_setting)


def describe_setting(name: str, value: object) -> str:
    if value is None:
        return _("%(name)s now has no value here.") % {"name": name}
    return _("%(name)s is now %(value)s.") % {"name": name, "value": named(name.rpartition(" ")[2], value)}


def title(session: Session) -> Version:
    return Version({"title": session.title}, lambda name, value: _("The title is now “%(title)s”.") % {"title": value})


def shares(session: Session) -> Version:
    sentences = {
        None: _("The session is no longer shared with %(name)s."),
        "view": _("%(name)s can now view."),
        "approve": _("%(name)s can now view and approve."),
    }
    levels = {share.user.username: share.level for share in permissions.shares(session)}
    return Version(levels, lambda name, level: sentences[level] % {"name": name})


def account(person: User) -> Version:
    """Forms name a user by their name, which another may take once they are deleted."""
    sentences: dict[tuple[str, object], str] = {
        ("id", person.pk): _("%(name)s is now another person's account."),
        ("admin", True): _("%(name)s is now an admin."),
        ("admin", False): _("%(name)s is now a member."),
        ("active", True): _("%(name)s is now enabled."),
        ("active", False): _("%(name)s is now disabled."),
        ("password", True): _("%(name)s now has a password."),
        ("password", False): _("%(name)s now has no password."),
    }
    values = {
        "id": person.pk,
        "admin": person.is_superuser,
        "active": person.is_active,
        "password": person.has_usable_password(),
    }
    return Version(values, lambda name, value: sentences.get((name, value), "") % {"name": person.username})


def retention(user: User, days: int | None = None) -> Version:
    """Of the retention in force, and of how many sessions one of `days` would delete."""

    def describe(name: str, value: int | None) -> str:
        if name == "expired":
            return _("Sessions that this would now delete: %(count)s.") % {"count": value}
        return _("Retention in days is now %(days)s.") % {"days": value} if value else _("Retention is now off.")

    expired = expiry.expired(user.pk, days).count() if days else 0
    return Version({"days": expiry.retention(user), "expired": expired}, describe)


def approvals(revisions: Iterable[Revision]) -> Version:
    """Of what is approved on these revisions' branches, since a verdict on one of them can cancel it."""
    approved = Revision.objects.filter(branch__in=[one.branch_id for one in revisions], state=Revision.State.APPROVED)
    numbers = {str(one.pk): one.number for one in approved.defer("packed") if one.is_chosen}
    return Version(numbers, lambda name, number: _("Revision %(number)s is now approved.") % {"number": number})


SUBJECTS: dict[str, Callable[..., Version]] = {
    subject.__name__: subject for subject in (policy, preset, title, shares, account, retention, approvals)
}


@register.simple_tag
def version(subject: str, *arguments: object) -> str:
    return SUBJECTS[subject](*arguments).field
