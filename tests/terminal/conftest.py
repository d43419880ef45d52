import os
import subprocess
import sys
from pathlib import Path

import pytest

from sessions.models import Session
from sessions.services.transfer import imports
from tests.logs.samples import write

ROOT = Path(__file__).parents[2]


@pytest.fixture
def stored(user, tmp_path):
    """Imports a log, and returns its session."""

    def run(log, owner=user):
        report = imports.ImportReport()
        files = imports.find([write(tmp_path / "logs" / f"{log.session}.jsonl", log.records)], report)
        imports.import_files(owner.pk, files, report, lambda done, total: None)
        return Session.objects.get(owner=owner, key=log.session)

    return run


@pytest.fixture
def process(tmp_path):
    """Starts Python on the tests' store."""

    def start(*arguments, stdout=subprocess.PIPE, **variables):
        ours = {"DJANGO_SETTINGS_MODULE": "foldctl.settings", "HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
        env = os.environ | ours | {"PYTHONUNBUFFERED": ""} | variables
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.PIPE)

    return start
