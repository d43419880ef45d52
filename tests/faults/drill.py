"""Sixteen sessions at work while their servers are killed. `python -m tests.faults.drill team|alone FOLDER [SEED]`

It is a program of its own, since Django's database is chosen once for a process. It prints its figures as JSON.
"""

import json
import os
import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.backends import Postgres, Redis, new_database
from tests.faults.cluster import Cluster
from tests.faults.traffic import Client, Model
from tests.server import until
from tests.standin import Provider

SESSIONS = 16
KILLS = 50
POLICIES = [{}, {}, {"archive_files": True}, {"summaries": True}]  # each on top of the default, in a small window


class Drill:
    def __init__(self, stack, folder, team, seed):
        self.random = random.Random(seed)
        self.figures = Counter()
        self.model = Model(seed)
        self.provider = stack.enter_context(Provider(default=self.model, delay=0.005))
        summarizer = stack.enter_context(Provider(default="The work so far, in brief."))
        for name in [
            name for name in os.environ if name.startswith("FOLDCTL_") or name in ("DATABASE_URL", "REDIS_URL")
        ]:
            del os.environ[name]
        os.environ |= self.provider.env | {
            "HOME": str(folder), "FOLDCTL_HOME": str(folder / "data"), "DJANGO_SETTINGS_MODULE": "foldctl.settings",
            "FOLDCTL_UPSTREAM_SUMMARY": summarizer.url, "FOLDCTL_SUMMARY_UPSTREAM": "summary",
            "FOLDCTL_SUMMARY_PROTOCOL": "anthropic", "FOLDCTL_SUMMARY_MODEL": "claude-haiku-4-5",
            "FOLDCTL_SUMMARY_KEY": "summary-key", "FOLDCTL_SUMMARY_TIMEOUT": "5",
        }  # fmt: skip
        if team:
            self.postgres = stack.enter_context(Postgres())
            self.redis = stack.enter_context(Redis())
            os.environ |= {"DATABASE_URL": new_database(self.postgres.url), "REDIS_URL": f"{self.redis.url}/0"}
        self.team = team
        self.cluster = stack.enter_context(Cluster(folder, team))
        self.cluster.wait_until_ready()
        self.clients = self._clients()

    def _clients(self):
        from foldctl import boot

        boot.open_store()

        from sessions.services.accounts import user_admin
        from sessions.services.policy import policies
        from sessions.services.upstreams import registry
        from tests.work import SMALL

        clients = []
        urls = [web.url for web in self.cluster.webs]
        for n, policy in enumerate(POLICIES):
            user = user_admin.create(None, f"user-{n}")
            policies.save(user.pk, SMALL | policy)
            paths = {name: registry.gateway_path(user, name) for name in ("anthropic", "openai")}
            numbers = range(n * SESSIONS // len(POLICIES), (n + 1) * SESSIONS // len(POLICIES))
            clients += [Client(number, user, paths, urls, self.model) for number in numbers]
        return clients

    def storm(self):
        for client in self.clients:
            client.start()
        while self.figures["kills"] < KILLS:
            self._deliver_again()
            self._let_traffic_flow()
            self._kill_one()
            if self.team and self.figures["kills"] % 12 in (4, 10):
                self._restart("redis" if self.figures["kills"] % 12 == 4 else "postgres")
            self.cluster.wait_until_ready()
        for client in self.clients:
            client.stopping.set()
        for client in self.clients:
            client.join()
            assert client.error is None, f"{client.key}: {client.error!r}"
        self._step_all(2)  # what passed through during the last outage is archived with these

    def without_broker(self):
        """No job can run, so the history grows until the limit forces a fold."""
        from sessions.models import Revision

        self.redis.stop()
        first = Revision.objects.latest("pk").pk
        asked = len(self.provider.requests)
        retries = sum(client.retries for client in self.clients)
        self.model.lines = 300
        self._step_all(14)
        forced = Revision.objects.filter(pk__gt=first, cause="limit", state="applied")
        self.figures["sessions folded with the broker down"] = forced.values("session").distinct().count()
        self.figures["retries with the broker down"] = sum(client.retries for client in self.clients) - retries
        self.figures["largest prompt with the broker down"] = max(r.tokens for r in self.provider.requests[asked:])
        self.redis.start()

    def report(self):
        from sessions.models import Job, Revision
        from tests.faults import inquest

        until(lambda: not Job.objects.filter(state__in=Job.UNFINISHED).exists(), 120)
        lines = (line for process in self.cluster.processes for line in process.log.read_text().splitlines())
        logs = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
        return {
            **self.figures,
            "sessions": len(self.clients),
            "requests": len(self.provider.requests),
            "retries": sum(client.retries for client in self.clients),
            "revisions": Revision.objects.filter(state="applied").count(),
            "failed jobs": list(Job.objects.filter(state="failed").values_list("error", flat=True)),
            "refusals": self.provider.refusals,
            "breaches": [breach for client in self.clients for breach in inquest.breaches(client, logs)],
        }

    def _let_traffic_flow(self):
        """Until some requests have been answered and another has just reached the provider."""
        wanted = len(self.provider.requests) + self.random.randint(5, 15)
        until(lambda: len(self.provider.requests) >= wanted, 120)
        time.sleep(self.random.uniform(0, 0.1))

    def _kill_one(self):
        cluster = self.cluster
        victim = self.random.choice([*cluster.webs, *cluster.processes])
        if victim in cluster.workers and self.random.random() < 0.5:
            os.kill(self.random.choice(until(lambda: victim.children, 180)), signal.SIGKILL)
        else:
            cluster.kill(victim)
        self.figures.update(["kills", f"kills of {victim.arguments[0]}"])

    def _restart(self, name):
        from django.db import connection

        backend = getattr(self, name)
        self.cluster.wait_until_ready()
        backend.stop()
        time.sleep(self.random.uniform(1, 3))
        backend.start()
        connection.close()
        self.figures[f"restarts of {name}"] += 1

    def _deliver_again(self):
        """Jobs that are done run once more, and a broker hands each waiting job out twice."""
        from celery import current_app
        from django.db import IntegrityError

        from sessions.models import Job
        from sessions.services import jobs

        for job_id in Job.objects.filter(state="done").order_by("-pk").values_list("pk", flat=True)[:3]:
            with suppress(IntegrityError):  # the same work is waiting already
                self.figures["jobs delivered again"] += Job.objects.filter(pk=job_id).update(state="queued", attempts=0)
        for job in Job.objects.filter(state__in=Job.UNFINISHED) if self.team else ():
            with current_app.connection_for_write() as broker:
                for _ in range(2):
                    current_app.send_task(jobs.task_name(job.kind), [job.pk], connection=broker)

    def _step_all(self, steps):
        with ThreadPoolExecutor(SESSIONS) as threads:
            list(threads.map(lambda client: [client.step() for _ in range(steps)], self.clients))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ExitStack() as running:
        drill = Drill(running, Path(sys.argv[2]), sys.argv[1] == "team", int([*sys.argv, 1][3]))
        drill.storm()
        if drill.team:
            drill.without_broker()
        print(json.dumps(drill.report(), indent=1))
