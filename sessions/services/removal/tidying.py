"""Every hour: retention, and whatever a crash or a busy moment left of a removal."""

import re
import shutil
import time

from django.contrib.sessions.backends.db import SessionStore

from sessions.models import Job, Session
from sessions.services import jobs
from sessions.services.archive import rows
from sessions.services.removal import keeping, storage
from sessions.services.revising import foldfiles
from sessions.services.transfer import import_jobs

UPLOAD_GRACE = 3600  # seconds for an upload to arrive and become a job


def tidy() -> None:
    removed = keeping.remove_expired()
    names = (path.name for path in foldfiles.folder().glob("*/session-*"))
    for session_id in {int(found[1]) for name in names if (found := re.match(r"session-(\d{1,18})", name))}:
        if not Session.objects.filter(pk=session_id).exists():
            storage.remove_files(session_id)
    _remove_failed_uploads()
    jobs.forget_old()
    with rows.writing():
        SessionStore.clear_expired()
    if removed:
        storage.scour()
    else:
        storage.empty_log()


def _remove_failed_uploads() -> None:
    waiting = set(Job.objects.filter(state__in=Job.UNFINISHED).values_list("arguments__folder", flat=True))
    for folder in import_jobs.uploads().glob("*"):
        if folder.name not in waiting and folder.stat().st_mtime < time.time() - UPLOAD_GRACE:
            shutil.rmtree(folder, ignore_errors=True)
