import subprocess
import sys

from tests import released
from tests.server import Server

STORE_OLD_CONTENT = """
import django
django.setup()
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

targets = MigrationExecutor(connection).loader.graph.leaf_nodes("auth") + [("agent_sessions", "0001_initial")]
apps = MigrationExecutor(connection).migrate(targets).apps
owner = apps.get_model("auth", "User").objects.create(username="old")
for n, text in enumerate(["", *(f"straße 折 {n}" for n in range(450))]):
    apps.get_model("agent_sessions", "Content").objects.create(owner=owner, digest=b"%d" % n, size=0, text=text)
"""
READ_IT = """
from foldctl import boot
boot.open_store()
from sessions.models import Content
from sessions.services.archive import contents

texts = [contents.searched(each.searched).decode() for each in Content.objects.order_by("pk")]
assert texts == ["", *(f"straße 折 {n}" for n in range(450))], texts[:3]
"""


def test_search_text_that_was_stored_plain_survives_the_upgrade(tmp_path):
    env = Server(tmp_path, **released.empty_store()).env
    for script in (STORE_OLD_CONTENT, READ_IT):
        subprocess.run(
            [sys.executable, "-c", script], env=env | {"DJANGO_SETTINGS_MODULE": "foldctl.settings"}, check=True
        )


STORE_OLD_LIMITS = (
    STORE_OLD_CONTENT.partition("for n, text")[0].replace("0001_initial", "0016_staged_sessions")
    + """
limits = apps.get_model("agent_sessions", "ModelLimit").objects
limits.create(owner=owner, model="guessed", refuses_tools_from=1, refuses_options=True)
limits.create(owner=owner, model="stated", refuses_tools_from=0, refuses_options=True, window=9_000, binds=True)

from foldctl import boot
boot.open_store()
from sessions.models import ModelLimit
left = list(ModelLimit.objects.values_list("model", "refuses_tools_from", "refuses_options", "window", "binds"))
assert left == [("stated", None, False, 9_000, True)], left
"""
)


def test_what_was_learned_without_proof_is_forgotten(tmp_path):
    env = Server(tmp_path, **released.empty_store()).env | {"DJANGO_SETTINGS_MODULE": "foldctl.settings"}
    subprocess.run([sys.executable, "-c", STORE_OLD_LIMITS], env=env, check=True)


def test_what_a_later_version_made_is_refused(tmp_path):
    later = Server(tmp_path / "later", **released.empty_store())
    record = "from django.db import connection\nfrom django.db.migrations.recorder import MigrationRecorder\n"
    record += "MigrationRecorder(connection).record_applied('agent_sessions', '9999_later')\n"
    record += "from sessions.services.transfer import backups\n"
    later.python(f"{record}backups.write(open({str(tmp_path / 'backup')!r}, 'wb'), None)")
    assert "A later version of foldctl has used this database" in later.command("login", check=False).stderr
    refusal = Server(tmp_path / "now").command("restore", tmp_path / "backup", check=False).stderr
    assert "A later version of foldctl made this backup" in refusal
