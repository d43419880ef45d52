"""A session made of a log's records."""

from sessions.services.transfer import imports
from tests.logs.samples import write
from tests.work import session_of


def import_log(user, folder, records):
    report = imports.ImportReport()
    found = imports.find([write(folder / "log.jsonl", records)], report)
    imports.import_files(user.pk, found, report, lambda done, total: None)
    return session_of(user)
