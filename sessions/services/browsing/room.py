"""The room that the archive takes."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection
from django.db.models import Count, Sum
from msgspec import Struct

from sessions.models import Content, Message, Session
from sessions.services.revising import foldfiles

LARGEST = 10


class Largest(Struct):
    session: Session
    messages: int
    size: int  # of its messages as they were sent


class Use(Struct):
    """One user's. Sizes are in bytes."""

    sessions: int
    messages: int
    unique: int  # every distinct message and head, as sent
    largest: list[Largest]


class Disk(Struct):
    """The whole server's."""

    database: int
    files: int
    free: int | None  # unknown for a database on another machine


def use_of(user: User) -> Use:
    own = Message.objects.filter(session__owner=user).values_list("session_id")
    sizes = sorted(own.annotate(count=Count("pk"), size=Sum("content__size")), key=lambda row: -row[2])
    sessions = Session.objects.in_bulk([row[0] for row in sizes[:LARGEST]])
    unique = Content.objects.filter(owner=user).aggregate(size=Sum("size"))["size"] or 0
    largest = [Largest(sessions[pk], count, size) for pk, count, size in sizes if pk in sessions]
    return Use(user.agent_sessions.count(), sum(row[1] for row in sizes), unique, largest)


def disk() -> Disk:
    home = settings.FOLDCTL_HOME
    files = _size(foldfiles.folder().rglob("*"))
    if connection.vendor == "sqlite":
        return Disk(_size(home.glob("foldctl.sqlite3*")), files, shutil.disk_usage(home).free)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_database_size(current_database())")
        (size,) = cursor.fetchone()
    return Disk(size, files, None)


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())
