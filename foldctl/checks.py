"""What `foldctl doctor` looks at, in the order in which a request meets it."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from django.db import DatabaseError, connection
from django.utils.timesince import timesince
from msgspec import Struct

from foldctl import boot, home, server
from foldctl.always_on import agents, managers, proposals, records
from foldctl.launch import call_of
from sessions import vocab
from sessions.agents.clients import AGENTS, TITLES
from sessions.errors import NotSetUp, Refused

if TYPE_CHECKING:
    from django.contrib.auth.models import User

Verdict = Literal["ok", "note", "fail"]
LOW_DISK = 500 * 2**20
PASSING_THROUGH = (
    "Until it does, requests go to their upstream as sent, unarchived and without the context tools. A folded session"
    " sends its whole history, which misses the cache, and is refused or compacted if it no longer fits."
)
SET_UP_WRONG = ("access_refused", "token_revoked", "web_page", "jobs_late")  # troubles that do not pass by themselves
WAL_FIXED = (3, 51, 3)  # SQLite's WAL-reset bug; some earlier builds have the fix too


class Diagnosis(Struct):
    verdict: Verdict
    subject: str
    text: str


def examine(name: str | None, offline: bool) -> Iterator[Diagnosis]:
    try:
        yield _folder()
        if home.is_passing_through():  # before the store, which may be what is wrong
            yield Diagnosis("fail", "Server", f"cannot start: {server.last_words()}. {PASSING_THROUGH}")
            return
        user = boot.open_as(name)
    except (OSError, DatabaseError) as error:
        yield Diagnosis("fail", "Store", f"cannot be opened: {error}. Check FOLDCTL_HOME and DATABASE_URL.")
        return

    yield from _sqlite()
    yield _vocabulary()
    yield (served := _server(user))
    yield from _agents(user)
    yield from (Diagnosis(verdict, "Always on", text) for verdict, text in _always_on())
    yield from _network(user, ask_server=served.verdict == "ok", probe=not offline)
    yield from _recent(user)


def _folder() -> Diagnosis:
    free = shutil.disk_usage(home.folder()).free
    text = f"{home.folder()}, {free / 2**30:.1f} GB free"
    if free < LOW_DISK:
        return Diagnosis("fail", "Data folder", f"{text}. Make room: what cannot be archived is not folded.")
    return Diagnosis("ok", "Data folder", text)


def _sqlite() -> Iterator[Diagnosis]:
    if connection.vendor == "sqlite" and sqlite3.sqlite_version_info < WAL_FIXED:
        yield Diagnosis(
            "note",
            "SQLite",
            f"{sqlite3.sqlite_version} may have a rare bug that damages a database which two processes write at once."
            " Keep a `foldctl backup`, or use a Python with SQLite 3.51.3 or later.",
        )


def _vocabulary() -> Diagnosis:
    try:
        vocab.encoding()
    except vocab.NoMeter as error:
        return Diagnosis("fail", "Token counts", str(error))
    return Diagnosis("ok", "Token counts", "the vocabulary is whole")


def _server(user: "User") -> Diagnosis:
    from sessions.services.upstreams import registry

    address = home.address()
    if home.is_ours_to_start() and not home.is_running():
        return Diagnosis("note", "Server", "not running. `foldctl run` starts it, and so does `foldctl serve`.")
    if (status := server.status_of(f"{address}/healthz")) != 200:
        said = f"answers {status}" if status else "does not answer"
        return Diagnosis("fail", "Server", f"{address}/healthz {said}. See its output, or {server.log_path()}.")
    if not server.takes_token(address + registry.gateway_path(user, "anthropic")):
        return Diagnosis("fail", "Server", f"{address} refuses our token: it has another database or secret key.")
    return Diagnosis("ok", "Server", f"ready at {address}")


def _agents(user: "User") -> Iterator[Diagnosis]:
    from sessions.services.proxy import connections

    seen = connections.last_seen(user)
    installed = [agent for agent in TITLES if shutil.which(agent)]
    if not installed:
        yield Diagnosis("note", "Agents", f"none of {', '.join(TITLES)} is on PATH. Other clients take `foldctl url`.")
    for agent in installed:
        last = f"last request {timesince(seen[agent], depth=1)} ago" if agent in seen else "no request yet"
        try:
            source = AGENTS[agent].plan(call_of(agent, [])).source
            yield Diagnosis("ok", TITLES[agent], f"calls go on to {source}; {last}")
        except Refused as refusal:
            yield Diagnosis("note" if isinstance(refusal, NotSetUp) else "fail", TITLES[agent], str(refusal))


def _network(user: "User", ask_server: bool, probe: bool) -> Iterator[Diagnosis]:
    """Checks the server's network settings, since it makes the calls; or this shell's, if no server answers."""
    from sessions.services.reports.activity import reachability

    report = server.network_report(user, probe) if ask_server else None
    if report is None:
        yield Diagnosis("note", "Network", "no server reports its settings, so this shell's are checked instead")
        report = reachability.report(user, probe)
    elif home.is_ours_to_start() and (names := report.differences(os.environ)):
        yield Diagnosis("note", "Network", f"the server and this shell differ in {', '.join(names)}. {server.RESTART}")
    else:
        yield Diagnosis("ok", "Network", "checked with the running server's settings")
    for problem in report.problems:
        yield Diagnosis("fail", "Certificates", problem)
    for each in report.probes:
        yield Diagnosis("ok" if each.answers else "fail", f"Upstream {each.upstream}", each.text)


def _recent(user: "User") -> Iterator[Diagnosis]:
    from sessions.services.reports.activity import remedies, troubles
    from sessions.services.reports.proposals import layouts

    for trouble in troubles.of_user(user):
        if trouble.code == "jobs_late" and home.is_ours_to_start() and not home.is_running():
            continue  # they run when it starts
        subject = f"Session {trouble.session.pk}" if trouble.session else TITLES.get(trouble.agent, "Server")
        text = f"{trouble.cause}. {trouble.job.error if trouble.job else trouble.remedy}"
        said = f" The error: {trouble.said}" if trouble.said else ""
        yield Diagnosis("fail" if trouble.code in SET_UP_WRONG else "note", subject, text + said)
    for session in layouts.paused(user).filter(active_at__gt=troubles.since()):
        yield Diagnosis("note", f"Session {session.pk}", remedies.in_english(session.pk, "paused"))
    if waiting := layouts.approvable(user).exclude(session__format="demo").count():
        yield Diagnosis("note", "Review", f"{waiting} proposed revisions wait for you at {home.address()}")


def _always_on() -> Iterator[tuple[Verdict, str]]:
    service = records.service()
    if service and not records.service_here():
        yield "note", f"the login service uses another data folder, {service.folder}"
        return
    if service:
        yield _service(service)
    for each in agents.enabled():
        if each.folder == str(AGENTS[each.agent].folder(os.environ)):
            yield _enabled_agent(each, service.address if service else home.address())


def _service(service: records.Service) -> tuple[Verdict, str]:
    manager = managers.for_system()
    if not home.is_running():
        return "fail", "the server is down, so enabled agents cannot reach a model. Run `foldctl enable` or `disable`."
    if server.last_port() != service.port:
        return "fail", f"enabled agents use {service.address}, but the server is elsewhere. Run `foldctl enable`."
    if not home.is_supervised():
        return "note", "the login service is not running, so nothing would restart the server. Run `foldctl enable`."
    if not home.is_locked("ready"):
        return "note", "the service waits for the running server to end. Run `foldctl stop`, then `foldctl enable`."
    if not manager.answers():
        return "note", "the service is running, but no service manager answers, so it will not come back after a reboot"
    return "ok", f"the {manager.title} is running"


def _enabled_agent(enabled: agents.Enabled, address: str) -> tuple[Verdict, str]:
    title = TITLES[enabled.agent]
    try:
        files = proposals.candidate(enabled.agent).preview(boot.open_as(enabled.user), address).files
    except Refused as refusal:
        return "fail", f"{title}: {refusal}"
    repair = f"`foldctl enable {enabled.agent}` shows the change."
    if any(file.reroutes for file in files):
        return "fail", f"{title}'s settings no longer lead through the gateway to its endpoint. {repair}"
    if files:
        return "note", f"{title}'s settings are out of date. {repair}"
    return "ok", f"{title}'s own settings name the gateway"
