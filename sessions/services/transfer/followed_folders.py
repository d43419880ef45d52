"""Folders whose new and grown logs the server imports by itself, once their owner has asked for that."""

import threading
import time
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone
from more_itertools import sliced

from sessions.engine.history.messages import label
from sessions.errors import NotFound, Refused
from sessions.models import FollowedFolder, Job
from sessions.services import database
from sessions.services.accounts import audit
from sessions.services.transfer import imports

LONGEST_PATH = 500
FILES_AT_ONCE = 20  # between two looks at whether the folder is still followed
LEASE = timedelta(minutes=5)
SHORTEST_REST = 10  # seconds
LONGEST_REST = 600
REST_FACTOR = 30  # times the length of a check, so that following takes a small share of a core
_checking = threading.Lock()


def permit(user: User) -> None:
    """The server's folders are those of the account that runs it, and may hold anybody's sessions."""
    if not (user.is_superuser and user.is_active):
        raise Refused("Only an admin can import from the server's own folders. Upload your logs instead.")


def followed(user: User) -> QuerySet[FollowedFolder]:
    return FollowedFolder.objects.filter(owner=user).order_by("path")


def checked(user: User, folders: Iterable[Path]) -> list[str]:
    """Their absolute paths, if this user may follow them."""
    permit(user)
    paths = [str(folder.resolve()) for folder in folders]
    for path in paths:
        if label(path, LONGEST_PATH) != path:
            raise Refused("The path of {folder} is too long, or is not valid text.", folder=label(path))
        if not Path(path).is_dir():
            raise Refused("{folder} is not a folder. Only a folder can be followed.", folder=path)
    return paths


def follow(user: User, folders: Iterable[Path]) -> None:
    paths = checked(user, folders)
    with database.writing():
        for path in paths:
            if FollowedFolder.objects.get_or_create(owner=user, path=path)[1]:
                audit.record(user, "logs-followed")


def unfollow(user: User, folders: Iterable[Path] = ()) -> list[str]:
    """Stop following these folders, or by default all, and return their paths. What was imported stays."""
    with database.writing():
        paths = list(followed(user).values_list("path", flat=True))
        named = [str(folder) if str(folder) in paths else str(folder.resolve()) for folder in folders]
        if unknown := [path for path in named if path not in paths]:
            raise NotFound("{folder} is not being followed.", folder=unknown[0])
        for folder in followed(user).filter(path__in=named or paths):
            folder.delete()
            audit.record(user, "logs-unfollowed")
    return named or paths


def check_due() -> None:
    """Check the folders that are due. Only one thread does so at a time, which leaves the others to folds."""
    if not _checking.acquire(blocking=False):
        return
    try:
        scanning = Job.objects.filter(kind=Job.Kind.IMPORT_LOGS, state__in=Job.UNFINISHED).values("owner")
        for folder in _permitted().filter(due_at__lte=timezone.now()).exclude(owner__in=scanning).order_by("due_at"):
            if _renew(folder, LEASE):
                _check(folder)
    finally:
        _checking.release()


def _permitted() -> QuerySet[FollowedFolder]:
    return FollowedFolder.objects.filter(owner__in=User.objects.filter(is_superuser=True, is_active=True))


def _check(folder: FollowedFolder) -> None:
    started = time.monotonic()
    path = Path(folder.path)
    missing = not path.is_dir()
    report = imports.ImportReport()
    files, failed_before = imports.changed(folder.owner_id, imports.find([] if missing else [path], report))
    for some in sliced(files, FILES_AT_ONCE):
        if not _renew(folder, LEASE):
            return
        imports.read_files(folder.owner_id, some, report)
    rest = min(max((time.monotonic() - started) * REST_FACTOR, SHORTEST_REST), LONGEST_REST)
    failed = failed_before + len(report.failed)
    _renew(folder, timedelta(seconds=rest), checked_at=timezone.now(), missing=missing, failed=failed)


def _renew(folder: FollowedFolder, wait: timedelta, **values: object) -> bool:
    """Renew the lease. Returns False if the folder is no longer followed, or another worker has it."""
    held = _permitted().filter(pk=folder.pk, due_at=folder.due_at)
    folder.due_at = timezone.now() + wait
    with database.writing():
        return bool(held.update(due_at=folder.due_at, **values))
