"""What `foldctl doctor` says of the login service and the enabled agents."""

import os
from collections.abc import Iterator
from typing import Literal

from foldctl import home, server
from foldctl.always_on import agents, managers, proposals, records
from sessions.agents.clients import AGENTS, TITLES
from sessions.errors import Refused

Verdict = tuple[Literal["ok", "note", "fail"], str]


def examine() -> Iterator[Verdict]:
    """The store must be open."""
    service = records.service()
    if service and not records.service_here():
        yield "note", f"the login service uses another data folder, {service.folder}"
        return
    if service:
        yield _service(service)
    for each in agents.enabled():
        if each.folder == str(AGENTS[each.agent].folder(os.environ)):
            yield _agent(each, service.address if service else home.address())


def _service(service: records.Service) -> Verdict:
    manager = managers.for_system()
    if not home.is_running():
        return "fail", "the server is down, so enabled agents cannot reach a model. Run `foldctl enable` or `disable`."
    if server.last_port() != service.port:
        return "fail", f"enabled agents use {service.address}, but the server is elsewhere. Run `foldctl enable`."
    if not home.is_supervised():
        return "note", "the login service is not running, so nothing would restart the server. Run `foldctl enable`."
    if not home.is_locked("ready"):
        return "note", "the service does not hold the port yet. Run `foldctl stop`, then `foldctl enable`."
    if not manager.answers():
        return "note", "the service is running, but no service manager answers, so it will not come back after a reboot"
    return "ok", f"the {manager.title} is running"


def _agent(enabled: agents.Enabled, address: str) -> Verdict:
    from sessions.services.accounts import callers

    title = TITLES[enabled.agent]
    try:
        files = proposals.candidate(enabled.agent).preview(callers.local_user(enabled.user), address).files
    except Refused as refusal:
        return "fail", f"{title}: {refusal}"
    repair = f"`foldctl enable {enabled.agent}` shows the change."
    if any(file.reroutes for file in files):
        return "fail", f"{title}'s settings no longer lead through the gateway to its endpoint. {repair}"
    if files:
        return "note", f"{title}'s settings are out of date. {repair}"
    return "ok", f"{title}'s own settings name the gateway"
