"""Playing an invented session through the real engine, as both the agent and the model, on a clock of its own."""

import re
import secrets
import time
from datetime import UTC, datetime
from itertools import cycle

from sessions.agents.base import blocks
from sessions.agents.base.client import Client
from sessions.engine.conditions.meter import Usage
from sessions.engine.history.surface import Surface
from sessions.models import Event, Job, Session
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Json, dumps
from sessions.protocols.wire import Reply
from sessions.services import database, jobs
from sessions.services.accounts import callers
from sessions.services.archive import contents
from sessions.services.demo.projects import Project, tools
from sessions.services.demo.scenes import Scene, Workbench
from sessions.services.policy import policies
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.exchange import Exchange
from sessions.services.revisions import plans

WIRE = WIRES["anthropic"]
CACHE_SECONDS = 300
RULES = "".join(
    f"{n}. Read before you edit, keep each change small, and run the tests that cover it.\n" for n in range(300)
)


class Player:
    def __init__(self, owner_id: int, project: Project) -> None:
        self.owner_id = owner_id
        self.project = project
        self.bench = Workbench(project)
        self.now = time.time() - project.hours_ago * 3600
        self.history: list[Json] = []
        self.tools = tools(project.servers)
        self.cached: Surface | None = None  # the last prompt
        self.cached_at = 0.0
        self.folds = 0  # that the agent has noticed
        self.idle_timer: plans.IdleTimer | None = None
        self.noted: list[str] = []

    def play(self) -> int:
        project = self.project
        at = datetime.fromtimestamp(self.now, UTC)
        with database.writing():
            self.session = Session.objects.create(
                owner_id=self.owner_id, key=f"demo-{secrets.token_hex(8)}", agent=project.agent, format="demo",
                created_at=at, active_at=at,
            )  # fmt: skip
        self._set_policy({})
        for number, (task, pause) in enumerate(zip(project.tasks, cycle(project.pauses))):
            self._pause(pause)
            if project.last_policy and number == len(project.tasks) - 1:
                self._set_policy(project.last_policy)
            self.history.append({"role": "user", "content": [blocks.text(task)]})
            self._turn(number)
        return self.session.pk

    def _set_policy(self, changes: dict[str, object]) -> None:
        settings = {"preset": "balanced", "mode": "auto"} | self.project.policy | changes
        policies.save(self.owner_id, settings, session_id=self.session.pk)

    def _turn(self, number: int) -> None:
        project = self.project
        for step, scene in enumerate(self.bench.turn(number)):
            if project.late_server and (number, step) == (len(project.tasks) // 2, 5):
                self.tools = tools((*project.servers, project.late_server))
            if self.cached and self.folds < self.cached.ledger.version:
                self.folds = self.cached.ledger.version
                for again in self.bench.go_back():
                    self._step(again, [])
            self._step(scene, self._context_calls(number) if step == 0 and number else [])

    def _context_calls(self, turn: int) -> list[tuple[str, Json]]:
        """What a model does that has taken to the context tools."""
        if self.project.policy.get("preset") == "fold-context" and self.noted:
            finished = self.noted
            self.noted = []
            release = {"ids": finished, "reason": "That task is done, and its findings are in my last reply."}
            return [("context_status", {"limit": 5})] * (turn == 1) + [("context_release", release)]
        if turn == len(self.project.tasks) - 1:
            return [("context_search", {"query": "AssertionError", "limit": 3}), ("context_expand", {"id": "§T3§"})]
        return [("context_compact", {"reason": "The investigation is over."})] * (turn == 4)

    def _step(self, scene: Scene, context_calls: list[tuple[str, Json]]) -> None:
        project = self.project
        key = self.session.key
        system = f"You are a coding agent.\nWorking directory: {project.folder}\n{RULES}"
        body = {
            "model": project.model,
            "max_tokens": 16_000,
            "system": system,
            "tools": self.tools,
            "messages": self.history,
        }
        envelope = WIRE.split(dumps(body))
        client = Client(project.agent, key, key)
        exchange = Exchange(
            Arrival(callers.caller(self.owner_id), WIRE, "demo", envelope, client, self.now), lambda: self.now
        )
        exchange.prepare()
        if exchange.prepared.outgoing[-1].note:
            self.noted += re.findall(r"§T\d+§", bytes(exchange.prepared.outgoing[-1].raw).decode())[:1]
        for name, arguments in context_calls:
            self._reply(exchange, [blocks.tool_use(_call_id(), name, arguments)])
        call = _call_id()
        content = [blocks.thinking(scene.thinks, secrets.token_hex(24))] * bool(scene.thinks)
        content += [blocks.text(scene.says)] * bool(scene.says)
        content += [blocks.tool_use(call, scene.tool, scene.arguments)] * bool(scene.tool)
        self._reply(exchange, content)
        self.history.append({"role": "assistant", "content": content})
        if scene.tool:
            self.history.append({"role": "user", "content": [blocks.tool_result(call, scene.result, scene.failed)]})
        self.idle_timer = exchange.idle_timer
        self._pause(self.bench.chance.uniform(2, 25))

    def _reply(self, exchange: Exchange, content: list[Json]) -> None:
        if exchange.sent is None:
            raise jobs.TryAgain("The demo's requests could not be archived.")
        surface = exchange.sent.situation.surface
        read = self._read_from_cache(surface)
        raw = dumps({"role": "assistant", "content": content})
        self.cached = surface
        self.cached_at = self.now
        usage = Usage(surface.tokens, read, surface.tokens - read, contents.count(raw.decode()))
        self.now += 1 + usage.output / 60
        exchange.record(Reply(messages=[raw], usage=usage, id=f"msg_{secrets.token_hex(12)}", complete=True), [raw])

    def _read_from_cache(self, surface: Surface) -> int:
        last = self.cached
        if last is None or last.head != surface.head or self.now - self.cached_at > CACHE_SECONDS:
            return 0
        return last.tokens if any(piece.chain == last.chain for piece in surface.pieces) else surface.fixed

    def _pause(self, seconds: float) -> None:
        """Time passes, and the planner's jobs get done, here if no worker has taken them."""
        if self.idle_timer and self.idle_timer.delay < seconds:
            plans.when_idle(self.idle_timer)
        self.idle_timer = None
        for job in self.session.jobs.filter(state__in=Job.UNFINISHED).values_list("pk", flat=True):
            jobs.run(job)
            jobs.wait(job, 20)
        now = datetime.fromtimestamp(self.now, UTC)
        if (late := Event.objects.filter(session=self.session, at__gt=now)).exists():
            with database.writing():
                late.update(at=now)
        self.now += seconds


def _call_id() -> str:
    return f"toolu_{secrets.token_hex(12)}"
