"""Lists of sessions, of a session's branches, and of jobs."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Literal

from django.contrib.auth.models import User
from django.db.models import CharField, Count, F, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Cast
from msgspec import Struct

from sessions.engine.history.messages import clean
from sessions.errors import NotFound
from sessions.models import Branch, Job, Request, Revision, Session
from sessions.services.accounts import permissions
from sessions.services.policy import catalog

Sort = Literal["active", "title", "project", "agent", "model", "size", "prompt", "cost", "saved"]
SORTS = {
    "active": F("active_at").desc(),
    "title": F("title").asc(),
    "project": F("project").asc(),
    "agent": F("agent").asc(),
    "model": F("model").asc(),
    "size": F("unfolded").desc(),
    "prompt": F("prompt").desc(),
    "cost": F("cost").desc(),
    "saved": (F("baseline_cost") - F("cost")).desc(),
}
FACETS = ("project", "agent", "model")
MOST_CHOICES = 100
PLAIN_ID = re.compile(r"[\w.-]+")  # a client chooses its id, and a shell would run some


class Filter(Struct, frozen=True):
    text: str = ""
    project: str = ""
    agent: str = ""
    model: str = ""
    source: str = ""  # live or imported
    size: int = 0  # at least so many tokens of history
    cost: int = 0  # and dollars


class ListedSession(Struct):
    session: Session
    branches: int  # besides the first
    waiting: int | None  # the number of a proposed revision


def sessions(user: User, wanted: Filter, sort: str = "active", reverse: bool = False) -> QuerySet[Session]:
    found = permissions.sessions_for(user).filter(
        **{name: value for name in ("project", "agent") if (value := getattr(wanted, name))}
    )
    if wanted.model:
        found = found.filter(model__regex=f"^{re.escape(wanted.model)}({catalog.DATE})?$")
    for word in wanted.text.split()[:10]:
        found = found.filter(Q(title__icontains=word) | Q(project__icontains=word) | Q(key__istartswith=word))
    if wanted.source:
        found = found.filter(live=wanted.source == "live")
    found = found.filter(unfolded__gte=wanted.size, cost__gte=wanted.cost)
    found = found.order_by(SORTS.get(sort, SORTS["active"]), "-pk")
    return found.reverse() if reverse else found


def choices(user: User) -> dict[str, list[str]]:
    """The commonest values of each facet."""
    visible = permissions.sessions_for(user)
    counted = {name: visible.exclude(**{name: ""}).values_list(name).annotate(n=Count("pk")) for name in FACETS}
    common = {name: [value for value, _ in rows.order_by("-n")[:MOST_CHOICES]] for name, rows in counted.items()}
    common["model"] = list(catalog.usual_names(common["model"]).values())
    return {name: sorted(set(values)) for name, values in common.items()}


def project_names(user: User) -> dict[str, str]:
    """For each project, as few of its path's last folders as tell it from the person's other projects."""
    projects = permissions.sessions_for(user).values_list("project", flat=True).distinct()
    folders = {project: re.findall(r"[^/\\]+", project) for project in projects}
    endings = Counter(tuple(each[start:]) for each in folders.values() for start in range(len(each)))
    names = {}
    for project, each in folders.items():
        own = (each[start:] for start in reversed(range(len(each))) if endings[tuple(each[start:])] == 1)
        names[project] = "/".join(next(own, ())) or project
    return names


def described(shown: Sequence[Session]) -> list[ListedSession]:
    ids = [session.pk for session in shown]
    branches = dict(Branch.objects.filter(session__in=ids).values_list("session").annotate(Count("pk")))
    proposed = Revision.objects.filter(session__in=ids, state=Revision.State.PROPOSED).order_by("-dry_run", "number")
    waiting = dict(proposed.values_list("session", "number"))  # the last wins: the planner's own
    return [ListedSession(session, branches.get(session.pk, 1) - 1, waiting.get(session.pk)) for session in shown]


def branches(session: Session) -> QuerySet[Branch]:
    """Returns a session's branches in order, each with its number of `calls`."""
    calls = Request.objects.filter(branch=OuterRef("pk")).values("branch").annotate(n=Count("pk")).values("n")
    return session.branches.defer("path", "ledger", "route", "meter").annotate(calls=Subquery(calls)).order_by("number")


def jobs(user: User, state: str = "", kind: str = "") -> QuerySet[Job]:
    """`kind` is a kind of job, or the start of several."""
    found = permissions.jobs_for(user).filter(kind__startswith=kind).select_related("session").order_by("-pk")
    return found.filter(state=state) if state else found


def job_for(user: User, job_id: int) -> Job:
    if job := permissions.jobs_for(user).filter(pk=job_id).first():
        return job
    raise NotFound("There is no job {job}.", job=job_id)


def named(among: QuerySet[Session], name: str) -> Session:
    """Returns the session with this number, this id from its agent, or the only id that starts so."""
    name = clean(name)
    if name.isdecimal() and len(name) < 8:  # a mistyped number must not find the id that starts with it
        found = list(among.filter(pk=int(name))) or list(among.filter(key=name))
    else:
        found = list(among.exclude(key="").filter(key=name)) or list(among.filter(key__startswith=name or " ")[:2])
    if len(found) > 1:
        raise NotFound(
            "More than one session's id starts with {name!r}. Give more of it, or the session's number.", name=name
        )
    if not found:
        raise NotFound(
            "There is no session {name!r}. Give its number, as in its page's address, or the agent's id.", name=name
        )
    return found[0]


def nearest_project(among: QuerySet[Session], folders: Sequence[str]) -> str | None:
    """The first of these folders in which a session was started, as the agent spelled it."""
    projects = among.order_by("active_at").values_list("project", flat=True)
    known = {PurePath(project): project for project in projects if project}
    return next((known[path] for path in map(PurePath, folders) if path in known), None)


def completions(user: User, start: str, most: int) -> list[tuple[str, str]]:
    """Names that begin so, with their titles, the latest first: numbers, or else the agents' own ids."""
    latest = sessions(user, Filter()).annotate(number=Cast("pk", CharField()))
    start = clean(start)
    if numbers := list(latest.filter(number__startswith=start).values_list("number", "title")[:most]):
        return numbers
    ids = latest.filter(key__startswith=start).values_list("key", "title")[:most]
    return [(key, title) for key, title in ids if PLAIN_ID.fullmatch(key)]
