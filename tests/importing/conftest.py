import pytest

from sessions.services.transfer import imports
from tests.logs.samples import write


@pytest.fixture
def load(user, tmp_path):
    """Imports records, bytes or a path, and returns the report."""

    def run(log, owner=user, name="log.jsonl"):
        path = tmp_path / name
        report = imports.ImportReport()
        if isinstance(log, bytes):
            path.write_bytes(log)
        else:
            path = write(path, log) if isinstance(log, list) else log
        imports.import_files(owner.pk, imports.find([path], report), report, lambda done, total: None)
        return report

    return run
