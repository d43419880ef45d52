"""Importing what running agents add to their logs."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sessions.services.transfer import importing
from sessions.services.transfer.importing import File, Report

POLL_SECONDS = 1.0


def watch(owner_id: int, paths: Callable[[], Iterable[Path]], files: list[File], report: Report) -> Iterator[Report]:
    """Goes on from an import of `files` that gave `report`. Each later report holds only what is new."""
    told = set[str]()
    while True:
        told.update(map(str, report.failed + report.damaged))
        time.sleep(POLL_SECONDS)
        seen, report = set(files), Report()
        files = importing.find(paths(), report)
        importing.import_files(owner_id, [file for file in files if file not in seen], report, lambda *_: None)
        report.sessions = {pk: each for pk, each in report.sessions.items() if each.added_messages or each.added_calls}
        report.failed = [problem for problem in report.failed if str(problem) not in told]
        report.damaged = [problem for problem in report.damaged if str(problem) not in told]
        yield report
