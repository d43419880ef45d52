"""The agents whose own files name the gateway: what is recorded of them, and what it takes to change that."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from foldctl.always_on import edits, records
from foldctl.always_on.edits import EditedFile
from sessions.agents.base.install import File, Install, Setting
from sessions.agents.base.launch import Call, Gateway
from sessions.agents.launchers import LAUNCHERS
from sessions.errors import Refused

ROUTE = re.compile(r"https?://[^/\s\"']+/g/fg_[^\s\"']+")


class Enabled(Struct):
    agent: str
    folder: str  # someone with two accounts has two
    user: str
    shell: dict[str, str]
    files: list[EditedFile]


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


class Change(Struct):
    old: Enabled | None
    new: Enabled | None
    files: list[FileChange]  # those whose text changes


def _path() -> Path:
    return records.folder() / "agents.json"


def enabled() -> list[Enabled]:
    return records.load(_path(), list[Enabled]) or []


def named(names: Sequence[str]) -> list[Enabled]:
    """With no names, all."""
    if unknown := [name for name in names if name not in LAUNCHERS]:
        raise Refused(f"There is no agent named {unknown[0]!r}. Choose from {', '.join(LAUNCHERS)}.")
    return [each for each in enabled() if each.agent in names or not names]


def still_routed(disabled: Iterable[Enabled]) -> list[str]:
    paths = (file.path for each in disabled for file in each.files)
    return [path for path in paths if ROUTE.search(edits.read(Path(path)) or "")]


def _find(agent: str, call: Call) -> Enabled | None:
    folder = str(LAUNCHERS[agent].folder(call.env))
    return next((each for each in enabled() if (each.agent, each.folder) == (agent, folder)), None)


def as_before(agent: str, call: Call) -> Call:
    """The call as if the agent were not enabled, so that the gateway is never taken for its endpoint."""
    if not (found := _find(agent, call)):
        return call
    originals = {}
    for file in found.files:
        with suppress(Refused):  # whoever reads that file says what is wrong with it
            originals[Path(file.path)] = edits.undo(file, edits.read(Path(file.path))) or ""
    # An agent hands these to the commands that it runs, which may be foldctl's.
    ours = {edit.keys[1]: edit.value for file in found.files for edit in file.edits if edit.keys[:-1] == ("env",)}
    env = {name: value for name, value in call.env.items() if ours.get(name) != value}
    return structs.replace(call, env=found.shell | env, originals=originals)


def enabling(agent: str, call: Call, install: Install, gateway: Gateway, user: str) -> Change:
    """What an earlier `enable` did is taken back first, which makes it safe to repeat."""
    old = _find(agent, call)
    earlier = {Path(file.path): file for file in old.files} if old else {}
    changes = list(install.changes(gateway))
    files = [
        _file_change(path, earlier.get(path), [each for each in changes if each.path == path])
        for path in dict.fromkeys([*(each.path for each in changes), *earlier])
    ]
    folder = str(LAUNCHERS[agent].folder(call.env))
    new = Enabled(agent, folder, user, install.shell, [file.new for file in files if file.new])
    return Change(old, new, _checked(files))


def disabling(old: Enabled) -> Change:
    return Change(old, None, _checked(_file_change(Path(file.path), file, []) for file in old.files))


def _file_change(path: Path, old: EditedFile | None, changes: Sequence[Setting | File]) -> FileChange:
    before = edits.read(path)
    original = edits.undo(old, before) if old else before
    after, made = edits.apply(path, original, changes) if changes else (original, [])
    if after == original:
        return FileChange(old, None, before, after)
    new = EditedFile(str(path), old.created if old else edits.missing_names(path), made)
    if old and made and [each.outcome for each in made] == [each.outcome for each in edits.standing(old, before)]:
        return FileChange(old, old, before, before)  # wherever the user has moved them
    return FileChange(old, new, before, after)


def _checked(files: Iterable[FileChange]) -> list[FileChange]:
    changed = [file for file in files if file.before != file.after]
    for file in changed:
        edits.check_writable(Path(file.record.path))
    return changed


def carry_out(change: Change) -> None:
    """Until the files are written, the record covers both the old edits and the new, in case this is cut short."""
    others = [each for each in enabled() if each != change.old]
    if change.new:
        records.save(_path(), [*others, _covering(change.old, change.new)])
    for file in change.files:
        edits.write(file.record, file.after)
    if remaining := [*others, *filter(None, [change.new])]:
        records.save(_path(), sorted(remaining, key=lambda each: (each.agent, each.folder)))
    else:
        _path().unlink()


def _covering(old: Enabled | None, new: Enabled) -> Enabled:
    files = {file.path: file for file in old.files} if old else {}
    for file in new.files:
        earlier = files[file.path].edits if file.path in files else []
        files[file.path] = structs.replace(file, edits=earlier + file.edits)
    return structs.replace(new, files=list(files.values()))
