"""The released versions, unpacked from git, to make data as their users have it.

with released.server(tmp_path, **provider.env) as old:
    agent = Agent(old.command("url", "anthropic").stdout.strip())
with released.successor(old) as new:  # today's code, on the same store and port, so `agent` carries on
"""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.backends import new_database
from tests.server import Server

COMMITS = {"0.1.0": "6ca95d3", "0.2.0": "9e4244b"}
FIRST, *_, LATEST = COMMITS
ROOT = Path(__file__).parent.parent
PACKAGED = ("foldctl", "sessions", "templates", "static")


@cache
def source(version=FIRST):
    archive = subprocess.run(["git", "archive", COMMITS[version], *PACKAGED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout lacks the released commit, {COMMITS[version]}.")
    folder = Path(tempfile.mkdtemp(prefix="foldctl-released-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def empty_store():
    """The variables for a store of its own, of the kind that the suite is running on."""
    postgres = os.environ.get("TEST_POSTGRES_URL")
    return {"DATABASE_URL": new_database(postgres) if postgres else ""}


def server(home, version=FIRST, **env):
    """Not yet started. Its `command` and `python` run the released code too."""
    # Without PYTHONSAFEPATH, `python -m` would find today's code in the working directory first.
    return Server(home, **empty_store() | env | {"PYTHONPATH": str(source(version)), "PYTHONSAFEPATH": "1"})


def successor(old):
    """Today's code on the store and port of a released server that has stopped. Not yet started."""
    new = Server(old.home, **old.env | {"PYTHONPATH": str(ROOT)})
    new.port = old.port
    return new
