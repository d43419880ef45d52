import subprocess
import sys

import pytest

from tests import released
from tests.server import Server

STORE_A_HELD_SESSION = """
import django, msgspec
django.setup()
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

targets = MigrationExecutor(connection).loader.graph.leaf_nodes("auth") + [("agent_sessions", "0013_log_files")]
MigrationExecutor(connection).migrate(targets)
apps = MigrationExecutor(connection).loader.project_state(targets).apps
owner = apps.get_model("auth", "User").objects.create(username="old")
for title, meter in (("held", {"held": True}), ("free", {})):
    session = apps.get_model("agent_sessions", "Session").objects.create(owner=owner, title=title, live=True)
    branch = apps.get_model("agent_sessions", "Branch").objects.create(
        session=session, number=0, meter=msgspec.msgpack.encode(meter)
    )
    asked_by = owner if meter else None
    sizes = {"version": 0, "length": 0, "entries": 0}
    apps.get_model("agent_sessions", "Revision").objects.create(
        session=session, branch=branch, number=1, state="proposed", figures={}, asked_by=asked_by, **sizes
    )
"""
READ_IT = """
from sessions.models import Session
print(*Session.objects.order_by("pk").values_list("title", "paused", "revisions__dry_run"))
"""


@pytest.mark.slow
def test_a_session_that_was_held_back_unseen_is_shown_as_paused(tmp_path):
    server = Server(tmp_path, **released.empty_store())
    subprocess.run([sys.executable, "-c", STORE_A_HELD_SESSION], env=server.env, check=True)
    assert server.python(READ_IT).strip() == "('held', True, True) ('free', False, False)"
