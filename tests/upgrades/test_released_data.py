"""What each released version made opens whole: its data folder, its backup and its export.

Its sessions then go on, and fold again on top of its folds. Nothing here depends on how today's folds are worded.
"""

import json
import os
import subprocess
import sys

import pytest
import redis

from tests import released
from tests.server import Server, until
from tests.standin import Agent, Call, Provider, Reply
from tests.team.visitor import Visitor
from tests.work import extends, turn

pytestmark = pytest.mark.timeout(600)
SUMMARY = "The work so far, in brief."
SECRET = "sk-4f9c2e71b8a05d36"
RULE = "Never touch the vendored files."
MOST_TURNS = 20  # enough to fill the small window several times
# The released versions read these settings, so they are not those of the other tests, which follow today's.
DEFAULT = {"window": 20_000}
SAMPLED = {
    "timing": "threshold", "index": "sampled", "trigger_tokens": 12_000, "target_tokens": 6_000, "keep_recent": 4,
    "min_fold_messages": 2, "min_fold_tokens": 1_000, "index_max_chars": 4_000,
}  # fmt: skip
BY_DEFAULT = {"default-anthropic": "anthropic", "default-chat": "chat", "default-responses": "responses"}
POLICIES = {
    "folded": SAMPLED | {"release_at_once": True, "archive_files": True, "tier_files": True},
    "summarized": {"preset": "fold-context", "trigger_tokens": 12_000, "target_tokens": 6_000, "retain_tokens": 2_000},
    "waiting": SAMPLED | {"mode": "review"},
    "queued": SAMPLED | {"mode": "review", "trigger_tokens": 100_000},
} | dict.fromkeys(BY_DEFAULT, DEFAULT)
PROTOCOLS = {"folded": "anthropic", "summarized": "chat", "waiting": "responses", "queued": "anthropic"} | BY_DEFAULT
FOLDING_AGAIN = ("folded", *BY_DEFAULT)
SET_POLICIES = f"""
from sessions.models import Session
from sessions.services.policy import policies
for session in Session.objects.all():
    policies.save(session.owner_id, {POLICIES!r}[session.key], session_id=session.pk)
"""
QUEUE_JOBS = {}
QUEUE_JOBS["0.1.0"] = """
from sessions.models import Job, Session
from sessions.services import demo, jobs
from sessions.services.policy import comparing
from sessions.services.revising import memory, reviewing
from sessions.services.transfer import import_jobs
session = Session.objects.get(key="queued")
jobs.enqueue(memory.deliver, session.owner_id, 1, "1", revision=1)
jobs.enqueue(import_jobs.scan, session.owner_id, key="1", folders=[])
jobs.enqueue(import_jobs.upload, session.owner_id, folder="gone", names=[])
Job.objects.filter(pk=demo.start(session.owner)).update(state="failed")
reviewing.compact_now(session.pk, session.owner)
comparing.start(session.owner, session, {"current": None})
session.owner.learned.create(upstream="anthropic", model="another-model", limit=3_072)
"""
QUEUE_JOBS["0.2.0"] = """
from sessions.models import Job, Session
from sessions.services import demo, jobs
from sessions.services.reports import simulations
from sessions.services.revisions import reviews
session = Session.objects.get(key="queued")
jobs.enqueue(Job.Kind.DELIVER_MEMORY, session.owner_id, 1, "1", revision=1)
jobs.enqueue(Job.Kind.IMPORT_LOGS, session.owner_id, key="1", folders=[])
jobs.enqueue(Job.Kind.IMPORT_UPLOAD, session.owner_id, folder="gone", names=[], named=0)
Job.objects.filter(pk=demo.start(session.owner)).update(state="failed")
reviews.compact_now(session.pk, session.owner)
simulations.start(session.owner, session, {"current": None})
session.owner.model_limits.create(upstream="anthropic", model="another-model", limit=3_072, refuses_options=True)
"""
ROWS = """
import json
from sessions.models import Release, TierIndex
rows = [[each.session.key, each.revision.number, each.item] for each in Release.objects.all()]
for tier in TierIndex.objects.all():
    older = sorted(each.name for each in tier.older.all())
    seqs = sorted(tier.messages.values_list("seq", flat=True))
    rows.append([tier.session.key, tier.revision.number, type(tier.replacement).__name__, seqs, older])
print(json.dumps(rows))
"""
QUEUE_SCAN = """
from django.contrib.auth.models import User
from sessions.services.transfer import import_jobs
import_jobs.start_scan(User.objects.create(username="admin", is_superuser=True))
"""
THE_JOB = "from sessions.models import Job\nprint(*Job.objects.values_list('kind', 'state', 'attempts').get())"
JOB_KEYS = """
from sessions.models import Job
print(all(job.key.startswith(f"{job.kind}:") for job in Job.objects.all()))
"""
ANALYZE = "from django.db import connection\nconnection.cursor().execute('ANALYZE')"
SAMPLES = """
from django.db import connection
with connection.cursor() as cursor:
    cursor.execute("SELECT attname FROM pg_stats WHERE tablename LIKE 'agent_sessions%' AND attname = 'packed'")
    print(len(cursor.fetchall()))
"""


class Installation:
    """A user of a released version, who has stopped its server with work still to do."""

    def __init__(self, version, folder, provider, summarizer):
        self.version = version
        self.provider = provider
        self.env = provider.env | {
            "FOLDCTL_UPSTREAM_SUMMARY": summarizer.url,
            "FOLDCTL_SUMMARY_UPSTREAM": "summary",
            "FOLDCTL_SUMMARY_PROTOCOL": "anthropic",
            "FOLDCTL_SUMMARY_MODEL": "claude-haiku-4-5",
            "FOLDCTL_SUMMARY_KEY": "summary-key",
        }
        self.backup = folder / "backup"
        self.export = folder / "export.jsonl"
        with released.server(folder / "home", version, **self.env) as self.server:
            self.api_token = self.server.command("token", "create", "script").stdout.strip()
            self.server.command("purge", input=SECRET)
            self._work()
        self.server.python(QUEUE_JOBS[version])
        self.server.command("backup", self.backup)
        self.export.write_text(self.server.command("export", "--all").stdout)

    def _work(self):
        self.path = gateway_path(self.server)
        self.agents = {name: Agent("", protocol, session=name) for name, protocol in PROTOCOLS.items()}
        for agent in self.agents.values():
            point(agent, self.server, self.path)
            agent.say("Port the parser.")
            agent.say(RULE)
        self.server.python(SET_POLICIES)
        self.provider.script(Reply(calls=[Call("run", {"lines": 150})]))
        self.provider.script(Reply(calls=[Call("context_release", {"ids": ["T6"], "reason": "Read."})]))
        self.last = {}
        for name, agent in self.agents.items():
            turn(agent, self.provider, steps=4, topic=name)
            for _ in range(2):
                self.finished_jobs(self.server)
                if name in BY_DEFAULT:
                    self.fold(agent, self.server, self.api_token)
                else:
                    turn(agent, self.provider, steps=2, lines=400)
            for text in ("Next.", "And the next."):
                self.finished_jobs(self.server)
                agent.say(text)
            self.last[name] = self.provider.last
        self.finished_jobs(self.server)

    def fold(self, agent, server, api_token):
        """Work until a fold has reached the provider, which then misses a call that it had."""
        for _ in range(MOST_TURNS):
            before = {piece.call for piece in self.provider.last.of("result")}
            self.finished_jobs(server, api_token)
            turn(agent, self.provider, steps=2)
            if before - {piece.call for piece in self.provider.last.of("result")}:
                return
        raise AssertionError("The work brought no fold.")

    def finished_jobs(self, server, api_token=None):
        """All of them, newest first, once none is left to run."""
        with Visitor(server.url) as program:

            def settled():
                answer = program.get("/api/jobs", headers={"authorization": f"Bearer {api_token or self.api_token}"})
                listed = answer.json()["items"]
                return all(job["state"] in ("done", "failed") for job in listed) and [listed]

            return until(settled, 60)[0]

    def check_archive(self, server):
        assert server.command("verify").stdout.startswith(f"Whole: sessions {len(POLICIES)},")
        assert outline(server.command("export", "--all").stdout) == outline(self.export.read_text())
        assert sorted(json.loads(server.python(ROWS)), key=str) == sorted(rows_in(self.export.read_text()), key=str)

    def check_sessions_go_on(self, server, path, api_token):
        before = tiers(self.export.read_text())
        for name, agent in self.agents.items():
            agent = point(agent.fork(), server, path)
            agent.say("After the upgrade.")
            assert extends(self.provider.last, self.last[name]), name
            if name in FOLDING_AGAIN:
                self.fold(agent, server, api_token)
                assert RULE in self.provider.last.text or name not in BY_DEFAULT, name
                self.check_finds(agent, f"{name}1 line 75")
        after = tiers(server.command("export", "--all").stdout)
        assert all(after[name][: len(before[name])] == before[name] != after[name] for name in FOLDING_AGAIN)
        assert self.provider.refusals == []
        count = len(POLICIES)
        assert server.command("verify").stdout.startswith(f"Whole: sessions {count}, branches {count},")

    def check_finds(self, agent, line):
        """The model can still get at a line that the released version folded away."""
        self.provider.script(Reply(calls=[Call("context_search", {"query": line.upper()})]), Reply("Found."))
        agent.say("Look it up.")
        assert line in self.provider.last.of("result")[-1].text

    def check_everything(self, server):
        """Tokens, jobs, files and purges are in a data folder and its backup, though not in an export."""
        self.check_archive(server)
        assert list(server.home.glob("history-fold/index/*/*.md"))
        with server:
            listed = [(job["kind"], job["state"], job["attempts"]) for job in self.finished_jobs(server)]
            assert listed[:6] == [
                ("simulate", "done", 1),
                ("summarize", "done", 1),
                ("make_demo", "failed", 0),
                ("import_upload", "failed", 1),
                ("import_logs", "done", 1),
                ("deliver_memory", "done", 1),
            ]
            assert {kind for kind, _, _ in listed[6:]} == {"prepare_fold"}
            assert server.python(JOB_KEYS) == "True\n"
            self.check_sessions_go_on(server, self.path, self.api_token)
            point(Agent("", session="new"), server, self.path).say(f"The key is {SECRET}.")
            assert "The key is [purged]." in server.command("export", "new").stdout
            self.check_proposal_applies(server, self.path, self.api_token)

    def check_proposal_applies(self, server, path, api_token):
        with Visitor(server.url) as program:
            program.headers["authorization"] = f"Bearer {api_token}"
            assert program.post("/api/sessions/3/revisions/1/approve").status_code == 200
        point(self.agents["waiting"].fork(), server, path).say("Approved.")
        assert "waiting0 line 75" in self.last["waiting"].text
        assert "waiting0 line 75" not in self.provider.last.text


def gateway_path(server):
    return "/g/" + server.command("url", "anthropic").stdout.split("/")[-2]


def point(agent, server, path):
    upstream = "anthropic" if agent.voice.path.endswith("/messages") else "openai"
    agent.url = f"{server.url}{path}/{upstream}"
    return agent


def outline(export):
    """What must be the same in every version's export of the same sessions."""
    kept = {
        "foldctl": ("key", "title", "calls", "sent"),
        "content": ("digest",),
        "message": ("seq", "role", "content"),
        "request": ("at", "prompt", "length"),
        "revision": ("number", "kind", "state"),
    }
    records = map(json.loads, export.splitlines())
    return [(each["type"], *(each[name] for name in kept[each["type"]])) for each in records if each["type"] in kept]


def rows_in(export):
    """What `ROWS` must print, worked out from the released version's own ledger entries and proposals."""
    for record in map(json.loads, export.splitlines()):
        if record["type"] == "foldctl":
            key = record["key"]
        elif record["type"] == "entry" and record["packed"]["type"] == "applied":
            yield from rows_of(key, record["packed"]["revision"], record["packed"]["change"])
        elif record["type"] == "revision" and record["packed"]:
            yield from rows_of(key, record["number"], record["packed"])


def tiers(export):
    """For each session, the messages and the older tiers under each of its folds, oldest first."""
    folds = sorted(row for row in rows_in(export) if row[2] == "Fold")
    return {name: [row for row in folds if row[0] == name] for name in POLICIES}


def rows_of(key, number, change):
    yield from ([key, number, release["item"]] for release in change.get("releases", ()))
    if fold := change.get("fold"):
        seqs = [seq for first, last in fold["span"] for seq in range(first, last + 1)]
        yield [key, number, "Summary" if fold.get("summary") else "Fold", seqs, sorted(fold.get("older", ()))]


@pytest.fixture(scope="module", params=released.COMMITS)
def old(request, tmp_path_factory):
    with Provider() as provider, Provider(default=SUMMARY) as summarizer:
        yield Installation(request.param, tmp_path_factory.mktemp("released"), provider, summarizer)


@pytest.fixture
def new(old, tmp_path):
    return Server(tmp_path, **released.empty_store() | old.env)


def test_the_released_data_has_something_of_every_kind(old):
    revisions = {line[2:] for line in outline(old.export.read_text()) if line[0] == "revision"}
    assert {("fold", "applied"), ("release", "applied"), ("summary", "applied"), ("fold", "proposed")} <= revisions
    assert "[fold-index]" in old.last["folded"].text
    assert any(row[0] == "folded" and row[2] == "Fold" and row[4] for row in rows_in(old.export.read_text()))
    assert SUMMARY in old.last["summarized"].text
    assert all(len(tiers(old.export.read_text())[name]) >= 2 for name in BY_DEFAULT)


def test_its_data_folder_opens_and_its_backup_then_revives_no_token(old):
    old.check_everything(upgraded := released.successor(old.server))
    upgraded.command("token", "revoke", "1")
    assert "still so: tokens 1." in upgraded.command("restore", old.backup, "--yes").stderr
    assert "script" not in upgraded.command("token", "list").stdout


def test_its_backup_restores(old, new):
    with old.backup.open("rb") as backup:
        assert new.command("restore", "-", stdin=backup).stdout == f"Sessions restored: {len(POLICIES)}.\n"
    assert not list(new.home.glob("restore-*"))
    old.check_everything(new)


def test_its_export_imports(old, new):
    new.command("import", old.export)
    old.check_archive(new)
    with new:
        path = gateway_path(new)
        api_token = new.command("token", "create", "script").stdout.strip()
        old.check_sessions_go_on(new, path, api_token)
        old.check_proposal_applies(new, path, api_token)


def test_its_backup_replaces_a_running_servers_data_whole_or_not_at_all(old, new, tmp_path):
    new.env["FOLDCTL_SECRET_KEY"] = (old.server.home / "secret-key").read_text().strip()
    (cut := tmp_path / "cut").write_bytes(old.backup.read_bytes()[:-20])
    with new:
        point(Agent("", session="replaced"), new, gateway_path(new)).say("Hello.")
        assert "cut short" in new.command("restore", cut, "--yes", check=False).stderr
        assert "Hello." in new.command("export", "replaced").stdout
        new.command("restore", old.backup, "--yes")
        point(old.agents["folded"].fork(), new, old.path).say("After the restore.")
    assert extends(old.provider.last, old.last["folded"])


@pytest.mark.skipif(not os.environ.get("TEST_POSTGRES_URL"), reason="Only PostgreSQL samples columns.")
def test_the_samples_that_postgresql_took_of_its_content_are_dropped(old, tmp_path):
    if old.version != released.FIRST:
        pytest.skip("Later versions take none.")
    earlier = released.server(tmp_path)
    earlier.command("restore", old.backup)
    earlier.python(ANALYZE)
    assert int(earlier.python(SAMPLES)) > 0
    assert int(released.successor(earlier).python(SAMPLES)) == 0


@pytest.mark.skipif(not os.environ.get("TEST_REDIS_URL"), reason="Only Redis keeps messages over a restart.")
def test_a_message_that_it_left_in_redis_is_dropped_and_the_job_still_runs(tmp_path):
    broker = f"{os.environ['TEST_REDIS_URL']}/63"
    earlier = released.server(tmp_path, REDIS_URL=broker)
    earlier.python(QUEUE_SCAN)
    with redis.Redis.from_url(broker) as client:
        [message] = client.lrange("celery", 0, -1)
        assert json.loads(message)["headers"]["task"] == "sessions.tasks.run_job"
        later = released.successor(earlier)
        with subprocess.Popen([sys.executable, "-m", "foldctl", "worker"], env=later.env) as worker:
            try:
                until(lambda: later.python(THE_JOB) == "import_logs done 1\n", 120)
            finally:
                worker.terminate()
        assert message not in client.lrange("celery", 0, -1)
        assert not any(b"run_job" in each for each in client.hvals("unacked"))


def test_the_tables_are_not_changed_under_its_running_server(tmp_path):
    with released.server(tmp_path) as running:
        newer = released.successor(running)
        assert "Run `foldctl stop`" in newer.command("login", check=False).stderr
        newer.command("stop")
        newer.command("login")


def test_a_released_migration_is_never_changed():
    for path in (released.source(released.LATEST) / "sessions/migrations").glob("0*.py"):
        assert (released.ROOT / "sessions/migrations" / path.name).read_text() == path.read_text()
