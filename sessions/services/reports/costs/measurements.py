"""Figures that take a whole session to work out, stored so that a page over many sessions need not.

Only the worker and commands store them. A page that finds none for a session as it now is works them out in memory.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, Generic, TypeVar

from django.db.models import F, QuerySet
from django.utils import timezone
from msgspec import MsgspecError
from zstandard import ZstdError

from sessions.errors import NotFound
from sessions.models import Measurement, Session
from sessions.services import database
from sessions.services.archive.codecs import Blob, compress, decompress, pack, unpack

logger = logging.getLogger(__name__)
Summary = TypeVar("Summary")
Detail = TypeVar("Detail")
QUIET = timedelta(minutes=2)  # a session at work would be outdated at once, and its requests would wait for us
SHIFT_SECONDS = 8  # the worker stops before its next turn comes


@dataclass(frozen=True)
class Measure(Generic[Summary, Detail]):
    kind: str
    edition: int  # raise it when `take` would give other figures or another shape
    take: Callable[[int], tuple[Summary, Detail]]  # from a session's id; it only reads
    summary: type[Summary]
    detail: type[Detail]
    live: bool | None = None  # if it is only for live sessions, or only for the others

    def current(self) -> QuerySet[Measurement]:
        rows = Measurement.objects.filter(kind=self.kind, edition=self.edition)
        return rows.filter(version=F("session__version"), epoch=F("session__epoch"))

    def outdated(self, sessions: QuerySet[Session]) -> QuerySet[Session]:
        wanted = sessions if self.live is None else sessions.filter(live=self.live)
        return wanted.exclude(pk__in=self.current().filter(session__in=sessions).values("session_id"))


def summaries(measure: Measure[Summary, Any], sessions: QuerySet[Session]) -> dict[int, Summary]:
    return _read(measure, sessions, "summary")


def details(measure: Measure[Any, Detail], sessions: QuerySet[Session]) -> dict[int, Detail]:
    return _read(measure, sessions, "detail")


def _read(measure: Measure[Any, Any], sessions: QuerySet[Session], column: str) -> dict[int, Any]:
    """Returns each session's figures, worked out anew if missing or damaged. One deleted meanwhile is left out."""
    stored = dict(measure.current().filter(session__in=sessions).values_list("session_id", column))
    found = {}
    for session_id, *stamp in sessions.values_list("pk", "version", "epoch"):
        with suppress(NotFound):
            try:
                found[session_id] = _unpacked(measure, column, stored[session_id])
            except (KeyError, MsgspecError, ZstdError):
                found[session_id] = _unpacked(measure, column, _taken(measure, session_id, *stamp)[column])
    return found


def store(measure: Measure[Any, Any], sessions: QuerySet[Session]) -> None:
    for stamp in list(measure.outdated(sessions).values_list("pk", "version", "epoch")):
        _store(measure, *stamp)


def catch_up(measures: Iterable[Measure[Any, Any]], among: QuerySet[Session] | None = None) -> None:
    """The worker's turn: sessions that have grown or were purged, and those that an earlier version stored."""
    deadline = time.monotonic() + SHIFT_SECONDS
    sessions = Session.objects.all() if among is None else among
    quiet = sessions.exclude(active_at__range=(timezone.now() - QUIET, timezone.now()))
    for measure in measures:
        for stamp in list(measure.outdated(quiet).order_by("-active_at").values_list("pk", "version", "epoch")):
            if time.monotonic() > deadline:
                return
            try:
                _store(measure, *stamp)
            except Exception:  # or one damaged session would hold up all those after it, at every turn
                logger.exception("The %s of session %s could not be measured", measure.kind, stamp[0])


def forget(owner_id: int) -> None:
    """They may quote a transcript. Call it after the sessions' epochs have changed."""
    database.delete(Measurement.objects.filter(session__owner_id=owner_id))


def damage(measure: Measure[Any, Any], session: Session) -> Iterator[str]:
    for summary, detail in measure.current().filter(session=session).values_list("summary", "detail"):
        try:
            _unpacked(measure, "summary", summary)
            _unpacked(measure, "detail", detail)
        except (MsgspecError, ZstdError):
            yield f"Its stored {measure.kind} are damaged, so each report works them out again."


def _unpacked(measure: Measure[Any, Any], column: str, packed: Blob) -> Any:
    if column == "summary":
        return unpack(packed, measure.summary)
    return unpack(decompress(packed), measure.detail)


@lru_cache(maxsize=256)
def _taken(measure: Measure[Any, Any], session_id: int, version: int, epoch: int) -> dict[str, bytes]:
    summary, detail = measure.take(session_id)
    return {"summary": pack(summary), "detail": compress(pack(detail))}


def _store(measure: Measure[Any, Any], session_id: int, version: int, epoch: int) -> None:
    try:
        columns = _taken(measure, session_id, version, epoch)
    except NotFound:
        return
    values = {"edition": measure.edition, "version": version, "epoch": epoch, **columns}
    with database.writing():
        # A purge that came between must not be undone, so the session is locked and must be as it was.
        if Session.objects.filter(pk=session_id, version=version, epoch=epoch).update(version=version):
            Measurement.objects.update_or_create(session_id=session_id, kind=measure.kind, defaults=values)
