"""Agents that work without a pause and retry as real ones do, and the model that they talk to."""

import itertools
import random
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

from tests.standin import Agent, Broken, Call, Refused, Reply
from tests.standin.script import Request

PROTOCOLS = ("anthropic", "anthropic", "chat", "responses")
PATIENCE = 180  # seconds that one request may go on failing


@dataclass
class Forwarded:
    request: Request
    at: float
    attempt_began: float = 0
    accepted: bool = False  # the client got the reply to it


class Model:
    """Reads files, searches its archive now and then, and ends a turn when it likes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.topics = itertools.count()
        self.forwarded = defaultdict(list)  # by the client's key
        self.lines = 100

    def __call__(self, request):
        key = request.headers.get("x-api-key") or request.headers["authorization"].split()[-1]
        self.forwarded[key].append(Forwarded(request, time.time()))
        topic = f"topic{next(self.topics)}"
        luck = self.random.random()
        if luck < 0.15:
            return Reply(f"Done with {topic}.", thinking="That is all.")
        if luck < 0.25 and "context_search" in request.tools:
            return Reply(thinking=f"Where was {topic}?", calls=[Call("context_search", {"query": "line 7:"})])
        return Reply(
            f"On to {topic}.", thinking=f"I need {topic}.", calls=[Call("run", {"lines": self.lines, "topic": topic})]
        )


class Client(threading.Thread):
    """Each request goes to any web process."""

    def __init__(self, number, user, paths, urls, model):
        super().__init__(daemon=True)
        protocol = PROTOCOLS[number % len(PROTOCOLS)]
        self.key = f"session-{number}"
        self.user = user
        self.protocol = protocol
        self.random = random.Random(number)
        self.urls = [url + paths["anthropic" if protocol == "anthropic" else "openai"] for url in urls]
        self.agent = Agent(self.urls[0], protocol, session=self.key, key=self.key, drift=number % 3 == 0)
        self.forwarded = model.forwarded[self.key]
        self.stopping = threading.Event()
        self.retries = 0
        self.sent = 0
        self.error = None
        self.working = False

    def run(self):
        try:
            while not self.stopping.wait(self.random.uniform(1, 7)):
                self.step()
        except Exception as error:
            self.error = error

    def step(self):
        if not self.working:
            self.agent.add(f"Task {len(self.agent.turns)} of {self.key}.")
        self.sent = len(self.agent.history)
        deadline = time.monotonic() + PATIENCE
        while not self._attempt():
            assert time.monotonic() < deadline, f"{self.key} got no answer in {PATIENCE} seconds."
            self.retries += 1
            time.sleep(0.3)

    def _attempt(self):
        self.agent.url = self.random.choice(self.urls)
        began = time.time()
        try:
            self.working = bool(self.agent.step()[1])
        except (Broken, OSError):
            return False
        except Refused as refusal:
            if refusal.status != 503:  # a process that has never seen the token cannot check it without the database
                raise
            return False
        self.forwarded[-1].accepted = True
        self.forwarded[-1].attempt_began = began
        return True
