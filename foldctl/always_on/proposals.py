"""What `foldctl enable` would do, and doing it."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from foldctl import boot, home, launch, server
from foldctl.always_on import agents, records, service, strays
from foldctl.always_on.agents import AgentChange
from foldctl.always_on.records import Service
from sessions.agents.base.launch import Install, Invocation
from sessions.agents.clients import AGENTS, TITLES
from sessions.errors import Refused

if TYPE_CHECKING:
    from django.contrib.auth.models import User


class FoundAgent(Struct):
    agent: str
    call: Invocation
    install: Install

    def change(self, user: "User", address: str) -> AgentChange:
        gateway = launch.gateway_for(user, self.agent, address)
        change = agents.enabling(self.agent, self.call, self.install, gateway, user.username)
        if change.new:
            change.new.upstreams |= strays.upstreams_of(user, address)
        return change

    def preview(self, user: "User", address: str) -> AgentChange:
        """Returns the change without keeping any upstream or token that working it out creates."""
        from django.db import transaction

        from sessions.services import database
        from sessions.services.accounts import callers

        with database.writing():
            callers.settings_changed(user.pk)  # so that no cache keeps what is rolled back
            change = self.change(user, address)
            transaction.set_rollback(True)
        return change


class Proposal(Struct):
    user: "User"
    service: Service | None  # a team's server needs none
    address: str
    changes: list[tuple[FoundAgent, AgentChange]]
    skipped: dict[str, str]  # why, for each agent that was found and cannot be enabled

    @property
    def changes_anything(self) -> bool:
        is_set_up = self.service is None or service.is_installed(self.service)
        return not is_set_up or any(change.files for _, change in self.changes)


def candidate(agent: str) -> FoundAgent:
    call = agents.as_enabled(agent, launch.call_if_installed(agent, []))
    return FoundAgent(agent, call, AGENTS[agent].install(call))


def propose(
    names: Sequence[str], port: int | None, user_name: str | None, is_for_every_session: Callable[[FoundAgent], bool]
) -> Proposal:
    """Returns what enabling these agents, or by default all that this machine has, would do."""
    shell = dict(os.environ)
    service.enter_folder()
    skipped = {}
    candidates = []
    for agent in dict.fromkeys(names or _present()):
        try:
            candidates.append(candidate(agent))
        except Refused as refusal:
            if names:
                raise
            skipped[agent] = str(refusal)
    for each in candidates:
        shell |= each.install.network
    required = set(names)
    wanted = service.wanted(shell, port) if home.is_ours_to_start() else None
    if wanted:
        service.adopt(wanted)
        moved = _moved(wanted)
        required |= set(moved)
        candidates += [candidate(agent) for agent in moved if all(each.agent != agent for each in candidates)]
    user = boot.open_as(user_name or next((each.user for each in agents.enabled()), None))
    address = wanted.address if wanted else home.address()
    changes = []
    for each in candidates:
        try:
            if agents.is_new_from_shell(each.agent, each.call, each.install) and not is_for_every_session(each):
                raise Refused(_unconfirmed(each))
            changes.append((each, each.preview(user, address)))
        except Refused as refusal:
            if each.agent in required:
                raise
            skipped[each.agent] = str(refusal)
    if not changes:
        raise Refused(" ".join(["No agent can be enabled.", *(f"{TITLES[a]}: {why}" for a, why in skipped.items())]))
    return Proposal(user, wanted, address, changes, skipped)


def _unconfirmed(each: FoundAgent) -> str:
    variables = " ".join(each.install.shell)
    return (
        f"Its endpoint comes from {variables} in this shell, and may not be meant for every session. If it is, add"
        f" --shell-endpoint. If not, unset {variables} first."
    )


def _present() -> list[str]:
    """Returns the agents that have a command on PATH or, as with an editor's extension, only a folder."""
    calls = {agent: launch.call_if_installed(agent, []) for agent in TITLES}
    if found := [agent for agent, call in calls.items() if call.program or call.folder.is_dir()]:
        return found
    raise Refused(f"None of {', '.join(TITLES)} is installed. For any other client, use `foldctl url`.")


def _moved(wanted: Service) -> list[str]:
    """Returns the enabled agents if the port changes. They must follow, or their keys go to whatever takes the old."""
    kept = records.service()
    if not kept or kept.port == wanted.port:
        return []
    for each in agents.enabled():
        if each.folder != str(AGENTS[each.agent].folder(os.environ)):
            raise Refused(f"{TITLES[each.agent]} is also enabled in {each.folder}. Run `foldctl disable` first.")
    return [each.agent for each in agents.enabled()]


def carry_out(proposal: Proposal) -> bool:
    """Returns whether the server can be expected back after a reboot.

    No agent is pointed at the gateway before it answers. Files are read afresh, since an agent may have saved one.
    """
    from foldctl.always_on import standby
    from sessions.services.upstreams import registry

    records.move_out_of_data_folder()
    managed = proposal.service is None or service.install(proposal.service)
    server.ensure({})
    if not server.takes_token(proposal.address + registry.gateway_path(proposal.user, "anthropic")):
        raise Refused(f"The server at {proposal.address} uses another database, so no agent's settings were changed.")
    with records.lock():
        for each, _ in proposal.changes:
            agents.carry_out(each.change(proposal.user, proposal.address))
    if proposal.service:
        standby.note_passes()
    return managed
