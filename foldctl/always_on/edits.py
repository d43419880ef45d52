"""Edits to an agent's files, each with what it takes to undo it.

A record holds only the characters that an edit changed. The rest of a file may hold a provider's key.
"""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from more_itertools import longest_common_prefix
from msgspec import UNSET, Struct, structs

from foldctl import home
from foldctl.always_on import formats
from foldctl.always_on.formats import Format, Place
from sessions.agents.base.launch import File, Setting
from sessions.errors import Refused

BOM = "\ufeff"
TOKEN = re.compile(r"\b(f[a-z]_)[0-9a-f]{48}")
DATED = re.compile(r"(?:\bf[a-z]_[0-9a-f]{48}|(?<=//127\.0\.0\.1):[0-9]+)")  # what one `enable` changes from the last


class SettingEdit(Struct, kw_only=True):
    keys: tuple[str, ...]
    value: Any
    listed: bool
    depth: int  # how many of the keys were there before
    previous: Any = UNSET
    removed: str
    inserted: str

    @property
    def outcome(self) -> tuple[tuple[str, ...], Any]:
        return self.keys, self.value


class EditedFile(Struct):
    path: str
    created: int  # how many names at the end of the path were not there before
    edits: list[SettingEdit] = []  # none for a file that is ours alone
    mode: int | None = None  # its own permissions, if they would let others read our token


def read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, UnicodeError) as error:
        raise Refused(f"{path} cannot be read: {error}") from None


def check_writable(path: Path) -> None:
    target = path.resolve()
    folder = next(each for each in target.parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (target.exists() and not os.access(target, os.W_OK)):
        raise Refused(f"{path} cannot be changed: it or its folder is read-only.")


def write(file: EditedFile, text: str | None) -> None:
    path = Path(file.path)
    try:
        if text is not None:
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            home.replace(path, text.encode())
            return
        path.resolve().unlink(missing_ok=True)
    except OSError as error:
        raise Refused(f"{path} cannot be written: {error.strerror}. Mend that, and repeat the command.") from None
    with suppress(OSError):  # the agent has put something of its own there since
        for folder in path.resolve().parents[: max(file.created - 1, 0)]:
            folder.rmdir()


def open_mode(path: Path) -> int | None:
    """Returns a file's permissions if they let anyone else in. On Windows they say nothing about that."""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0
    return mode if mode & 0o077 and sys.platform != "win32" else None


def make_private(file: EditedFile) -> None:
    if file.mode:
        with suppress(OSError):  # writing it says what is wrong
            Path(file.path).chmod(file.mode & 0o700)


def restore_mode(file: EditedFile) -> None:
    """Give a file its own permissions back, unless the user has set others since."""
    with suppress(OSError):
        if file.mode and stat.S_IMODE(Path(file.path).stat().st_mode) == file.mode & 0o700:
            Path(file.path).chmod(file.mode)


def is_same(value: Any, ours: Any) -> bool:
    """Whether two values differ only in our port and token, as an older copy of the file would."""
    return DATED.sub("", repr(value)) == DATED.sub("", repr(ours))


def missing_names(path: Path) -> int:
    return len(list(takewhile(lambda each: not each.exists(), (path.resolve(), *path.resolve().parents))))


def apply(path: Path, text: str | None, changes: Iterable[Setting | File]) -> tuple[str, list[SettingEdit]]:
    body = _plain(text)
    edits = []
    for change in changes:
        if isinstance(change, File):
            if text is not None:
                raise Refused(f"{path} is in the way, and `foldctl enable` did not write it. Move it aside.")
            return change.text, []
        with _editing(path):
            body, edit = _put(formats.of(path), body, change)
        edits += [edit] if edit else []
    return _saved_like(text, body), edits


def undo(file: EditedFile, text: str | None) -> str | None:
    """Returns the text without our edits, or None if the file is to go. A value that the user has changed stays."""
    if text is None or not file.edits:
        return None
    body = _plain(text)
    with _editing(path := Path(file.path)):
        for edit in reversed(file.edits):
            body = _take_back(formats.of(path), body, edit)
    return None if file.created and body.strip() in ("", "{}", "[]") else _saved_like(text, body)


def parse(path: Path, text: str | None) -> Any:
    return formats.of(path).read(_plain(text))


def standing(file: EditedFile, text: str | None) -> list[SettingEdit]:
    """Returns those of a file's edits that the text still holds, each with the value that it has there."""
    try:
        data = parse(Path(file.path), text)
    except ValueError:
        return file.edits
    return [structs.replace(edit, value=_current(edit, data)) for edit in file.edits if _place_of(edit, data)]


@contextmanager
def _editing(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise Refused(f"{path} is not valid, so it was left alone: {error}") from None


def _is_crlf(text: str) -> bool:
    return text.count("\r\n") == text.count("\n") > 0


def _plain(text: str | None) -> str:
    """Returns the text with no BOM and with bare line feeds, so that edits outlast an editor that changes either."""
    body = (text or "").removeprefix(BOM)
    return body.replace("\r\n", "\n") if _is_crlf(body) else body


def _saved_like(text: str | None, plain: str) -> str:
    body = plain.replace("\n", "\r\n") if text and _is_crlf(text) else plain
    return BOM + body if text and text.startswith(BOM) else body


def _put(form: Format, text: str, setting: Setting) -> tuple[str, SettingEdit | None]:
    data = form.read(text)
    previous = _value_at(data, setting.keys)
    place: Place = setting.keys
    if previous == setting.value or (setting.listed and isinstance(previous, list) and setting.value in previous):
        return text, None
    if setting.listed:
        place = (*place, len(previous) if isinstance(previous, list) else 0)
        previous = UNSET
    depth = max(n for n in range(len(place) + 1) if _value_at(data, place[:n]) is not UNSET)
    new = place[: depth + 1]
    value = _nested(place[depth + 1 :], setting.value)
    wanted = _changed(data, new, value)
    edited = _first_that_reads(form, form.put(text, new, value), wanted)
    removed, inserted = _difference(text, edited)
    edit = SettingEdit(
        keys=setting.keys,
        value=setting.value,
        listed=setting.listed,
        depth=depth,
        previous=previous,
        removed=text[removed],
        inserted=edited[inserted],
    )
    return edited, edit


def _difference(old: str, new: str) -> tuple[slice, slice]:
    """The stretch of each that lies between their common start and their common end."""
    start = len(list(longest_common_prefix([old, new])))
    end = len(list(longest_common_prefix([reversed(old[start:]), reversed(new[start:])])))
    return slice(start, len(old) - end), slice(start, len(new) - end)


def _take_back(form: Format, text: str, edit: SettingEdit) -> str:
    try:
        data = form.read(text)
    except ValueError:
        if text.count(edit.inserted) != 1:
            raise
        return text.replace(edit.inserted, edit.removed)  # a slip elsewhere in the file need not keep anyone here
    if not (place := _place_of(edit, data)):
        return text
    if edit.previous is UNSET:
        ours = _value_at(data, place)
        added = (place[:n] for n in range(edit.depth + 1, len(place) + 1))
        place = next(each for each in added if _value_at(data, each) == _nested(place[len(each) :], ours))
        by_value = form.remove(text, place)
    else:
        by_value = form.put(text, place, edit.previous)
    spans = re.finditer(DATED.pattern.join(map(re.escape, DATED.split(edit.inserted))), text)
    by_text = (text[: span.start()] + edit.removed + text[span.end() :] for span in spans)
    return _first_that_reads(form, chain(by_text, by_value), _changed(data, place, edit.previous))


def _place_of(edit: SettingEdit, data: Any) -> Place | None:
    """Returns the place at which our value still stands, or None if it is gone."""
    if not edit.listed:
        return edit.keys if is_same(_current(edit, data), edit.value) else None
    items = _value_at(data, edit.keys)
    return (*edit.keys, items.index(edit.value)) if isinstance(items, list) and edit.value in items else None


def _current(edit: SettingEdit, data: Any) -> Any:
    """Returns the value at an edit's place, without any keys that the agent has added to our entry."""
    current = edit.value if edit.listed else _value_at(data, edit.keys)
    if isinstance(current, dict) and isinstance(edit.value, dict):
        return {key: current.get(key) for key in edit.value}
    return current


def _first_that_reads(form: Format, attempts: Iterable[str], wanted: Any) -> str:
    for text in attempts:
        with suppress(ValueError):
            if _without_empty(form.read(text)) == _without_empty(wanted):
                return text
    raise ValueError("no edit was found that leaves its other settings as they are.")


def _without_empty(data: Any) -> Any:
    """Returns the data without empty tables, since TOML drops one that has no header with its last key."""
    if not isinstance(data, dict):
        return data
    return {key: kept for key, value in data.items() if (kept := _without_empty(value)) != {}}


def _value_at(data: Any, place: Place) -> Any:
    for key in place:
        if isinstance(data, dict):
            data = data.get(key, UNSET)
        elif isinstance(data, list) and isinstance(key, int) and key < len(data):
            data = data[key]
        else:
            return UNSET
    return data


def _nested(place: Place, value: Any) -> Any:
    for key in reversed(place):
        value = {key: value} if isinstance(key, str) else [value]
    return value


def _changed(data: Any, place: Place, value: Any) -> Any:
    """A copy with the value at that place, or without the place if the value is UNSET."""
    if not place:
        return value
    key = place[0]
    if isinstance(data, dict) and isinstance(key, str):
        changed = data | {key: _changed(data.get(key), place[1:], value)}
        return {name: each for name, each in changed.items() if each is not UNSET}
    if isinstance(data, list) and isinstance(key, int):
        return [*data[:key], *([] if value is UNSET else [value]), *data[key + 1 :]]
    raise ValueError(f"there is no {'table' if isinstance(key, str) else 'list'} where one should hold {key!r}.")
