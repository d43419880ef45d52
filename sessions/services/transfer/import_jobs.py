"""Imports that a page starts: uploaded files, and a scan of the places where agents keep their logs."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Any

import msgspec
from django.conf import settings
from django.contrib.auth.models import User
from django.core.files.uploadedfile import UploadedFile
from msgspec import Struct

from sessions.agents.base.compression import MB
from sessions.agents.clients import AGENTS
from sessions.engine.history.messages import label
from sessions.errors import Refused
from sessions.models import Job
from sessions.protocols.jsonbytes import Json
from sessions.services import database, jobs
from sessions.services.transfer import followed_folders, imports
from sessions.services.transfer.imports import ImportReport, InputFile

MAX_UPLOAD_BYTES = 256 * MB
MAX_FILES = 10_000
LISTED = 200  # of each kind, in a job's result
SLOWEST_FILE = 300  # seconds that reading one log may take before the job's lease ends
Uploaded = Sequence["UploadedFile[Any]"]


class Place(Struct):
    agent: str
    path: Path
    files: int
    size: int


def usual_folders() -> list[tuple[str, Path]]:
    """Returns each agent's name with a folder in which it usually keeps logs."""
    return [(name, path) for name, agent in AGENTS.items() for path in agent.log_folders()]


def usual_places(user: User) -> list[Place]:
    """Returns the usual folders that hold logs. They are the server account's, so only an admin gets any."""
    if not user.is_superuser:
        return []
    found = [(agent, path, imports.find([path], ImportReport())) for agent, path in usual_folders() if path.is_dir()]
    return [Place(agent, path, len(files), sum(file.size for file in files)) for agent, path, files in found if files]


def start_scan(user: User, follow: bool = False) -> Job:
    followed_folders.permit(user)
    folders = [str(place.path) for place in usual_places(user)]
    with database.writing():
        if follow:
            followed_folders.follow(user, map(Path, folders))
        return jobs.named(jobs.enqueue(Job.Kind.IMPORT_LOGS, user.pk, key=str(user.pk), folders=folders))


def _check_upload(files: Uploaded) -> None:
    if not files:
        raise Refused("Choose at least one file.")
    if len(files) > MAX_FILES:
        raise Refused(
            "The upload has more than {limit:,} files, the limit. Put them in a zip or tar archive, or use"
            " `foldctl import`.",
            limit=MAX_FILES,
        )
    if (size := sum(file.size or 0 for file in files)) > MAX_UPLOAD_BYTES:
        raise Refused(
            "The upload is {size:,.0f} MB, and the limit is {limit} MB. Pack the logs with xz, gzip or zstd, send"
            " fewer at once, or use `foldctl import`.",
            size=size / MB,
            limit=MAX_UPLOAD_BYTES // MB,
        )


def start_upload(user: User, files: Uploaded, from_folder: Uploaded = ()) -> Job:
    _check_upload([*files, *from_folder])
    kept = [*files, *(file for file in from_folder if imports.may_be_log(PurePath(file.name or "")))]
    if not kept:
        raise Refused("The folder holds no logs.")
    uploads().mkdir(mode=0o700, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=uploads()))
    try:
        for n, file in enumerate(kept):
            with (folder / str(n)).open("wb") as copy:
                copy.writelines(file.chunks())
        names = [label(file.name or "") or "upload" for file in kept]
        job_id = jobs.enqueue(Job.Kind.IMPORT_UPLOAD, user.pk, folder=folder.name, names=names, named=len(files))
        return jobs.named(job_id)
    except BaseException:
        shutil.rmtree(folder)
        raise


def scan(job: Job, folders: list[str]) -> Json:
    followed_folders.permit(job.owner)  # again, since a job can be retried by someone who is no longer an admin
    report = ImportReport()
    files = imports.find(map(Path, folders), report)
    imports.import_files(job.owner_id, files, report, _progress(job))
    return _result(report)


def upload(job: Job, folder: str, names: list[str], named: int = MAX_FILES) -> Json:
    """Import an upload. Its first `named` files were chosen one by one, and the rest came as a folder."""
    report = ImportReport()
    place = uploads() / folder
    if not place.is_dir():
        raise Refused("The uploaded files are no longer here. Upload them again.")
    files = [InputFile(path := place / str(n), path.stat().st_size, 0, n < named, name) for n, name in enumerate(names)]
    imports.import_files(job.owner_id, files, report, _progress(job))
    shutil.rmtree(place)
    return _result(report)


def uploads() -> Path:
    return Path(settings.FOLDCTL_HOME) / "uploads"


def _progress(job: Job) -> Callable[[int, int], None]:
    last = 0.0

    def report(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last > 0.5:
            last = time.monotonic()
            jobs.progress(job, done, total, SLOWEST_FILE)

    return report


def _result(report: ImportReport) -> Json:
    lists: dict[str, list[Any]] = {
        "sessions": sorted(report.sessions.values(), key=lambda each: not each.added_messages),
        "failed": report.failed,
        "damaged": report.damaged,
    }
    counts = {f"{name}_count": len(members) for name, members in lists.items()}
    result: Json = {name: msgspec.to_builtins(members[:LISTED]) for name, members in lists.items()}
    result |= counts | {"passed_over": report.passed_over, "deleted": report.deleted}
    result |= {"unknown_records": report.unknown_records.most_common(LISTED), "unbilled": report.unbilled_calls}
    result |= {"added_messages": sum(each.added_messages for each in report.sessions.values())}
    result |= {"grown_count": sum(each.added_messages > 0 for each in report.sessions.values())}
    if not report.sessions and (report.failed or (report.passed_over and not report.deleted)):
        raise jobs.Failed(result, "Nothing was imported: no file could be read as a log.")
    return result
