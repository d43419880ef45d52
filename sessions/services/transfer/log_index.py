"""What each file gave when it was last imported, so that one that has not changed is not opened again."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path

from more_itertools import sliced
from msgspec import Struct, field, structs

from sessions.models import LogFile, LogReading, Session
from sessions.services import database
from sessions.services.archive.contents import BATCH
from sessions.services.hashes import keyed_number

READERS = 2  # raised whenever a change to the readers gives other figures for the same file


class StaysDeleted(Exception):
    """The session was deleted, and nobody has named its file."""


class Reading(Struct, frozen=True):
    session_id: int
    format: str
    inherited_calls: int
    version: int
    tool_calls: int
    tokens: int
    unknown_records: dict[str, int]
    unbilled_calls: int

    def after(self, earlier: "Reading") -> "Reading":
        unknown = Counter(earlier.unknown_records) + Counter(self.unknown_records)
        unbilled = earlier.unbilled_calls + self.unbilled_calls
        return structs.replace(self, unknown_records=dict(unknown), unbilled_calls=unbilled)


class FileOutcome(Struct):
    stamp: int
    passed_over: int = 0
    deleted: int = 0
    failed: bool = False
    readings: dict[int, Reading] = field(default_factory=dict)  # by session
    current: bool = True  # its sessions are as the import left them

    def add(self, reading: Reading) -> None:
        """An archive may hold several logs of one session."""
        if earlier := self.readings.get(reading.session_id):
            reading = reading.after(earlier)
        self.readings[reading.session_id] = reading


def stamp(facts: os.stat_result) -> int:
    """Returns a number that changes with the file. A copy can restore its mtime, but not its ctime."""
    return keyed_number(f"{_readers()} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}".encode())


@cache
def _readers() -> str:
    """Returns the versions that read logs. After an upgrade every file is read again, to correct its figures."""
    return f"{READERS} {version('foldctl')} {version('genai-prices')}"


def _hash(path: Path) -> int:
    return keyed_number(os.fsencode(path.absolute()))


def unchanged(owner_id: int, stamps: Mapping[Path, int]) -> dict[Path, FileOutcome]:
    """Those of these files that still have the stamp that they were read with."""
    paths = {_hash(path): path for path in stamps}
    found = {}
    for some in sliced(list(paths), BATCH):
        files = LogFile.objects.filter(owner_id=owner_id, path_hash__in=some)
        outcomes = {file: FileOutcome(file.stamp, file.passed_over, file.deleted, file.failed) for file in files}
        by_pk = {file.pk: outcome for file, outcome in outcomes.items()}
        readings = LogReading.objects.filter(file__in=list(by_pk))
        for pk, now, *values in readings.values_list("file", "session__version", *Reading.__struct_fields__):
            reading = by_pk[pk].readings[values[0]] = Reading(*values)
            by_pk[pk].current &= reading.version == now
        for file, outcome in outcomes.items():
            if (file.stamp, file.sessions) == (stamps[paths[file.path_hash]], len(outcome.readings)):
                found[paths[file.path_hash]] = outcome
    return found


def remember(owner_id: int, outcomes: Mapping[Path, FileOutcome]) -> None:
    """Store what these files gave. It is one transaction, so give it a few hundred at most."""
    readings = [reading for outcome in outcomes.values() for reading in outcome.readings.values()]
    with database.writing():
        alive = _lock(reading.session_id for reading in readings)
        LogFile.objects.filter(owner_id=owner_id, path_hash__in=list(map(_hash, outcomes))).delete()
        for path, outcome in outcomes.items():
            pk = database.insert(
                LogFile, "ON CONFLICT DO NOTHING", owner_id=owner_id, path_hash=_hash(path), stamp=outcome.stamp,
                sessions=len(outcome.readings), passed_over=outcome.passed_over, deleted=outcome.deleted,
                failed=outcome.failed,
            )  # fmt: skip
            kept = [each for each in outcome.readings.values() if pk and each.session_id in alive]
            database.insert_many(LogReading, [structs.asdict(each) | {"file_id": pk} for each in kept])
        # A session's sub-agents have files of their own, which all report the whole session.
        for last in {each.session_id: each for each in sorted(readings, key=lambda each: each.version)}.values():
            earlier = LogReading.objects.filter(session=last.session_id, version__lt=last.version)
            earlier.update(version=last.version, tool_calls=last.tool_calls, tokens=last.tokens)


def _lock(session_ids: Iterable[int]) -> set[int]:
    """Lock these sessions against deletion, and return the ids of those that still exist."""
    sessions = Session.objects.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True)
    return {pk for some in sliced(sorted(set(session_ids)), BATCH) for pk in sessions.filter(pk__in=some)}


def admit(owner_id: int, deleted: bool, named: bool) -> None:
    """Raise StaysDeleted for a deleted session, unless its file was named. Its other files then count again."""
    if not deleted:
        return
    if not named:
        raise StaysDeleted
    with database.writing():
        LogFile.objects.filter(owner_id=owner_id, deleted__gt=0).delete()
