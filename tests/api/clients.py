"""Callers of the API: a plain one, and an agent that talks to its provider itself."""

import json
import ssl
from collections import deque

import httpx2

from sessions.models import Token
from sessions.services.accounts import tokens
from tests.standin import Agent, Refused

# Loading the system's certificates for every client is slow, and nothing here speaks TLS.
LOCAL = {"timeout": 60, "trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}


def token_of(user, kind=Token.Kind.API):
    return tokens.text_of(tokens.create(user, kind, "test"))


class Api(httpx2.Client):
    def __init__(self, url, token):
        headers = {"authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/api", headers=headers, **LOCAL)

    def __call__(self, method, path, json=None, **query):
        """The JSON of a successful answer."""
        response = self.request(method, path, json=json, params=query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def finish(self, job):
        job = self("GET", f"/jobs/{job['id']}", wait=30)
        assert job["state"] == "done", job
        return job["result"]


class Answers(dict):
    """The agent's own tools. Any other call gets the next answer that the API gave."""

    def __missing__(self, name):
        return lambda arguments: self.waiting.popleft()["text"]


class Program(Agent):
    def __init__(self, api, provider, protocol="anthropic", reporter=None, **options):
        super().__init__(provider.url, protocol, **options)
        self.api = api
        self.reporter = reporter or api
        self.protocol = protocol
        self.key = "conversation"
        self.tools = Answers(self.tools)
        self.tools.waiting = deque()

    def prepare(self, body=None, **query):
        body = body or json.dumps(self.body()).encode()
        response = self.api.post(f"/prepare/{self.protocol}", content=body, params={"key": self.key} | query)
        assert response.status_code == 200, response.text
        self.prepared = response.json()
        self.session = self.prepared["session"]
        return self.prepared

    def report(self, body, status=200):
        kind = "text/event-stream" if self.stream and status == 200 else "application/json"
        query = {"ticket": self.prepared["ticket"], "status": status}
        return self.reporter.post("/report", content=body, params=query, headers={"content-type": kind})

    def call_provider(self):
        return super().post(self.voice.path, json.dumps(self.prepared["body"]).encode())

    def post(self, path, body, headers=None):
        while True:
            self.prepare(body)
            try:
                received = self.call_provider()
            except Refused as refused:
                if self.report(refused.body, refused.status).json()["retry"]:
                    continue
                raise
            if (reported := self.report(received).json())["retry"]:
                continue
            for call in reported["calls"]:
                self.tools.waiting.append(self.api("POST", f"/sessions/{self.session}/calls/{call['id']}"))
            return received
