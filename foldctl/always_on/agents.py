"""The agents whose own files name the gateway: what is recorded of them, and what it takes to change that."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from foldctl.always_on import edits, records, strays
from foldctl.always_on.edits import EditedFile
from sessions.agents.base.launch import File, Gateway, Install, Invocation, Setting
from sessions.agents.clients import AGENTS
from sessions.errors import Refused

ROUTE = re.compile(r"https?://[^/\s\"']+/g/fg_[^\s\"']+")


class Enabled(Struct):
    agent: str
    folder: str  # someone with two accounts has two
    user: str
    shell: dict[str, str]
    files: list[EditedFile]
    # These two only grow, since another tool may put back a copy of a file from the time of any `enable`.
    paths: list[str] = []  # the files in which there have been settings of ours
    upstreams: dict[str, str] = {}  # as `strays.upstreams_of` gives them

    @property
    def all_paths(self) -> list[str]:
        return list(dict.fromkeys([*(file.path for file in self.files), *self.paths]))


class FileChange(Struct):
    old: EditedFile | None
    new: EditedFile | None
    before: str | None
    after: str | None

    @property
    def record(self) -> EditedFile:
        return next(each for each in (self.new, self.old) if each)

    @property
    def reroutes(self) -> bool:
        return ROUTE.findall(self.before or "") != ROUTE.findall(self.after or "")


class AgentChange(Struct):
    old: Enabled | None
    new: Enabled | None
    files: list[FileChange]  # those whose text changes


def _path() -> Path:
    return records.folder() / "agents.json"


def enabled() -> list[Enabled]:
    return records.load(_path(), list[Enabled]) or []


def named(names: Sequence[str]) -> list[Enabled]:
    """Returns the enabled agents of these names or, with no names, all."""
    if unknown := [name for name in names if name not in AGENTS]:
        raise Refused(f"There is no agent named {unknown[0]!r}. Choose from {', '.join(AGENTS)}.")
    return [each for each in enabled() if each.agent in names or not names]


def hold(text: str) -> bool:
    """Whether any enabled agent's files hold this text, as far as they can be read."""
    for file in (file for each in enabled() for file in each.files):
        with suppress(Refused):
            if text in (edits.read(Path(file.path)) or ""):
                return True
    return False


def still_routed(disabled: Iterable[Enabled]) -> list[str]:
    paths = (path for each in disabled for path in each.all_paths)
    return [path for path in paths if ROUTE.search(edits.read(Path(path)) or "")]


def _find(agent: str, call: Invocation) -> Enabled | None:
    folder = str(call.folder)
    return next((each for each in enabled() if (each.agent, each.folder) == (agent, folder)), None)


def as_before(agent: str, call: Invocation) -> Invocation:
    """The call as if the agent were not enabled, so that the gateway is never taken for its endpoint."""
    if not (found := _find(agent, call)):
        return call
    originals = {}
    for file in found.files:
        with suppress(Refused):  # whoever reads that file says what is wrong with it
            originals[Path(file.path)] = edits.undo(file, edits.read(Path(file.path))) or ""
    # An agent hands these to the commands that it runs, which may be foldctl's.
    ours = {edit.keys[1]: edit.value for file in found.files for edit in file.edits if edit.keys[:-1] == ("env",)}
    env = dict(call.env)
    for name, value in ours.items():
        if edits.is_same(env.get(name), value):
            del env[name]
            env |= {name: found.shell[name]} if name in found.shell else {}
    return structs.replace(call, env=env, originals=originals)


def as_enabled(agent: str, call: Invocation) -> Invocation:
    """Returns the call with the endpoint of the shell that enabled the agent, unless this shell names one."""
    found = _find(agent, call)
    return structs.replace(call, env=found.shell | call.env) if found else call


def is_new_from_shell(agent: str, call: Invocation, install: Install) -> bool:
    """Whether this would give every session an endpoint that only a shell's variable names so far."""
    found = _find(agent, call)
    return bool(install.shell) and (found is None or found.shell != install.shell)


def enabling(agent: str, call: Invocation, install: Install, gateway: Gateway, user: str) -> AgentChange:
    """Returns the change that enables an agent. It first takes back any earlier one, so it is safe to repeat."""
    old = _find(agent, call)
    earlier = {Path(file.path): file for file in old.files} if old else {}
    changes = list(install.changes(gateway))
    files = [
        _file_change(path, earlier.get(path), [each for each in changes if each.path == path])
        for path in dict.fromkeys([*(each.path for each in changes), *earlier])
    ]
    folder = str(call.folder)
    new = Enabled(agent, folder, user, install.shell, [file.new for file in files if file.new])
    new.paths = sorted({*(old.all_paths if old else ()), *(str(each.path) for each in changes)})
    new.upstreams = dict(old.upstreams) if old else {}
    return AgentChange(old, new, _checked(files))


def disabling(old: Enabled, upstreams: Mapping[str, str] | None = None) -> AgentChange:
    """Returns the change that disables an agent. `upstreams` are the store's, of which its record may lack some."""
    known = {**old.upstreams, **(upstreams or {})}
    recorded = {file.path: file for file in old.files}
    files = (_with_strays(Path(path), recorded.get(path), known) for path in old.all_paths)
    return AgentChange(old, None, _checked(_file_change(Path(file.path), file, []) for file in files if file))


def _with_strays(path: Path, file: EditedFile | None, upstreams: Mapping[str, str]) -> EditedFile | None:
    rest = edits.undo(file, edits.read(path)) if file else edits.read(path)
    if not (found := list(strays.as_edits(path, rest, upstreams))):
        return file
    file = file or EditedFile(str(path), 0)
    return structs.replace(file, edits=found + file.edits)


def _file_change(path: Path, old: EditedFile | None, changes: Sequence[Setting | File]) -> FileChange:
    before = edits.read(path)
    original = edits.undo(old, before) if old else before
    after, made = edits.apply(path, original, changes) if changes else (original, [])
    if after == original:
        return FileChange(old, None, before, after)
    earlier = old or EditedFile(str(path), 0)
    mode = edits.open_mode(path) if edits.TOKEN.search(after or "") else None
    new = EditedFile(str(path), max(earlier.created, edits.missing_names(path)), made, earlier.mode or mode)
    if old and made and [each.outcome for each in made] == [each.outcome for each in edits.standing(old, before)]:
        return FileChange(old, structs.replace(old, mode=new.mode), before, before)  # wherever the user has moved them
    return FileChange(old, new, before, after)


def _checked(files: Iterable[FileChange]) -> list[FileChange]:
    changed = [file for file in files if file.before != file.after]
    for file in changed:
        edits.check_writable(Path(file.record.path))
    return changed


def carry_out(change: AgentChange) -> None:
    """Write the files. Meanwhile the record covers both the old edits and the new, in case this is cut short."""
    others = [each for each in enabled() if each != change.old]
    if change.new:
        records.save(_path(), [*others, _covering(change.old, change.new)])
    edited = {file.path: file for file in change.new.files} if change.new else {}
    for record in edited.values():
        edits.make_private(record)
    for file in change.files:
        edits.write(file.record, file.after)
    for record in change.old.files if change.old else []:
        if record.path not in edited:
            edits.restore_mode(record)
    if remaining := [*others, *filter(None, [change.new])]:
        records.save(_path(), sorted(remaining, key=lambda each: (each.agent, each.folder)))
    else:
        _path().unlink(missing_ok=True)


def _covering(old: Enabled | None, new: Enabled) -> Enabled:
    files = {file.path: file for file in old.files} if old else {}
    for file in new.files:
        earlier = files[file.path].edits if file.path in files else []
        files[file.path] = structs.replace(file, edits=earlier + file.edits)
    return structs.replace(new, files=list(files.values()))
