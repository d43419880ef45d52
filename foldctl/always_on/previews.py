"""The words in which `enable` and `disable` show a change. They quote no token, password or other setting."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import UNSET

from foldctl import home, server
from foldctl.always_on import edits, managers, records, service
from foldctl.always_on.agents import AgentChange, FileChange
from foldctl.always_on.edits import SettingEdit
from foldctl.always_on.proposals import Proposal
from foldctl.always_on.records import Service
from sessions.agents.base.launch import host_of
from sessions.agents.clients import TITLES


def of_enabling(proposal: Proposal) -> Iterator[str]:
    if proposal.service and not service.is_installed(proposal.service):
        yield from _service(proposal.service)
    for candidate, change in proposal.changes:
        if change.files:
            yield f"{TITLES[candidate.agent]}: calls go on to {candidate.install.source}"
            yield from _files(change)
            yield from (f"  Note: {cost}" for cost in candidate.install.costs)
            yield ""
    for agent, reason in proposal.skipped.items():
        yield f"{TITLES[agent]} is left as it is. {reason}\n"


def of_disabling(changes: Sequence[AgentChange], with_service: bool) -> Iterator[str]:
    for change in changes:
        if change.old:
            yield TITLES[change.old.agent]
            yield from list(_files(change)) or ["  Its files no longer hold what `foldctl enable` wrote."]
            yield ""
    if with_service:
        yield f"Login service\n  Stop the server with its dashboard, and remove {_short(managers.for_system().path)}\n"


def of_missing_manager() -> str:
    return (
        "No service manager started the service, so foldctl did. After a reboot, your agents cannot reach a model"
        f" until you run `foldctl enable`, or this:\n  {shlex.join(server.service_command())}"
    )


def _service(wanted: Service) -> Iterator[str]:
    manager = managers.for_system()
    kept = records.service()
    yield f"Login service at {wanted.address}"
    yield f"  Write {_short(manager.path)} ({manager.title})"
    yield "  Keep these settings:"
    for name, value in wanted.env.items():
        yield f"    {name}={'…' if name.endswith('_KEY') else _address_or(value)}"
    if dropped := sorted(kept.env.keys() - wanted.env.keys()) if kept else []:
        yield f"  Drop {', '.join(dropped)}"
    if service.needs_restart(wanted):
        yield "  Restart the server, once its streams have ended"
    elif home.is_running() and not home.is_supervised():
        yield "  Leave the running server as it is, and take its port over when it ends"
    for name in wanted.keys:
        yield f"  Note: {name} is not stored. The service has it only if your login session sets it too."
    if not manager.answers():
        yield "  Note: No service manager answers here, so after a reboot you must start the service yourself."
    yield ""


def _files(change: AgentChange) -> Iterator[str]:
    for file in change.files:
        yield f"  {_verb(file)} {_short(Path(file.record.path))}"
        if file.after is not None:
            yield from ("    " + edits.TOKEN.sub(r"\1…", line) for line in _settings(file))
        if file.new and file.new.mode and edits.open_mode(Path(file.new.path)):
            yield "    Only you can read it until `foldctl disable`, since it holds your gateway token."


def _verb(file: FileChange) -> str:
    if file.after is None:
        return "Remove"
    return "Write" if file.before is None else "Edit"


def _settings(file: FileChange) -> Iterator[str]:
    old = edits.standing(file.old, file.before) if file.old else []
    new = file.new.edits if file.new else []
    for edit in old:
        if edit.outcome not in (each.outcome for each in new):
            restored = "" if edit.previous is UNSET or file.new else f"  (back to {_address_or(edit.previous)})"
            yield f"- {_setting(edit)}{restored}"
    for edit in new:
        if edit.outcome not in (each.outcome for each in old):
            replaced = "" if edit.previous is UNSET else f"  (was {_address_or(edit.previous)})"
            yield f"+ {_setting(edit)}{replaced}"


def _setting(edit: SettingEdit) -> str:
    value = edit.value if isinstance(edit.value, str) else json.dumps(edit.value, ensure_ascii=False)
    if not edit.keys:
        return value
    return f"{'.'.join(edit.keys)} {'includes' if edit.listed else '='} {value}"


def _address_or(value: Any) -> str:
    """An address is shown without its user part and path, which can hold a secret."""
    text = str(value)
    if "://" in text:
        return f"{text.partition('://')[0]}://{host_of(text)}"
    return text.rpartition("@")[2] if re.search(r":.*@", text) else text


def _short(path: Path) -> str:
    return str("~" / path.relative_to(Path.home())) if path.is_relative_to(Path.home()) else str(path)
