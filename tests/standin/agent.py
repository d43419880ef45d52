"""A small agent: it keeps a history, sends all of it each time, and answers tool calls."""

import copy
import http.client
import json
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.standin.voices import VOICES


@dataclass
class Refused(Exception):
    status: int
    headers: dict
    body: bytes


@dataclass
class Broken(Exception):
    """The reply broke off, or ended in an error event."""

    received: bytes


def _run(arguments):
    """The default tool returns its `output` argument, or `lines` numbered lines about `topic`."""
    if "output" in arguments:
        return arguments["output"]
    topic = arguments.get("topic", "work")
    return "\n".join(f"{topic} line {n}: all is well here" for n in range(arguments.get("lines", 1)))


class Agent:
    """`tools` maps a name to a function from the arguments to a text, or to a text and a base64 PNG."""

    def __init__(self, url, protocol="anthropic", *, model=None, stream=True, tools=None, session=None, **options):
        self.url = url.rstrip("/")
        self.voice = VOICES[protocol]
        self.stream = stream
        self.model = model or self.voice.model
        self.tools = {"run": _run} if tools is None else tools
        self.system = options.pop("system", "You are a careful coding agent.")
        self.drift = options.pop("drift", False)  # respell what was sent before, as real clients do
        self.fields = options.pop("fields", {})  # added to every body
        self.headers = self.voice.headers(options.pop("key", "dummy-key")) | options.pop("headers", {})
        self.headers |= {"content-type": "application/json"} | ({"x-foldctl-session": session} if session else {})
        self.once = {}  # headers for the next request only
        assert not options, options
        self.history = []  # in the protocol's own JSON
        self.turns = []  # where each of the user's messages stands
        self.calls = []  # (id, name, arguments) of every call that we were shown
        self.prompt = None  # the last reported prompt size
        self.received = b""  # the last reply's bytes

    def say(self, text, image=None):
        """A whole turn. Returns the last reply's text."""
        self.add(text, image)
        return self.work()

    def add(self, text, image=None):
        self.turns.append(len(self.history))
        self.history.append(self.voice.user(text, image))

    def work(self):
        """Send the history until a reply has no calls. After an error, this is the retry."""
        while True:
            text, calls = self.step()
            if not calls:
                return text

    def step(self):
        """One request. The reply and the results of its calls join the history. Returns its text and calls."""
        messages, text, calls, self.prompt = self.voice.read(self.send(self.body()))
        self.history += messages
        self.calls += calls
        results = [(call, self.tools[name](arguments)) for call, name, arguments in calls]
        results = [(call, *(result if isinstance(result, tuple) else (result, None))) for call, result in results]
        if results:
            self.history += self.voice.results(results[::-1] if self.drift else results)
        return text, calls

    def body(self):
        history = copy.deepcopy(self.history)
        for message in history[:-1] if self.drift else ():
            self.voice.drift(message)
        body = self.voice.body(self.system, self.tools, history)
        return {"model": self.model, "stream": self.stream} | body | self.fields

    def send(self, body):
        self.received = self.post(self.voice.path, json.dumps(body).encode(), self.once)
        self.once = {}
        if not body.get("stream"):
            return json.loads(self.received)
        lines = [line[5:].strip() for line in self.received.splitlines() if line.startswith(b"data:")]
        events = ["[DONE]" if line == b"[DONE]" else json.loads(line) for line in lines]
        if not events or any("error" in data for data in events) or not (made := self.voice.gather(events)):
            raise Broken(self.received)
        return made

    def post(self, path, body, headers=None):
        """The bytes of a 200 answer."""
        url = urlsplit(self.url)
        received = b""
        with closing(http.client.HTTPConnection(url.netloc, timeout=60)) as connection:
            try:
                connection.request("POST", url.path + path, body, self.headers | (headers or {}))
                response = connection.getresponse()
                while chunk := response.read1():
                    received += chunk
            except (http.client.HTTPException, ConnectionResetError):
                raise Broken(received) from None
        if response.status != 200:
            raise Refused(response.status, {k.lower(): v for k, v in response.getheaders()}, received)
        if response.length:
            raise Broken(received)
        return received

    def rewind(self, turns=1):
        """Forget the last turns, from the user's message on."""
        del self.history[self.turns[-turns] :], self.turns[-turns:]

    def fork(self, session=None):
        twin = copy.copy(self)
        twin.history = copy.deepcopy(self.history)
        twin.turns = self.turns[:]
        twin.calls = self.calls[:]
        twin.headers = self.headers | ({"x-foldctl-session": session} if session else {})
        return twin

    def prune(self, call, text="[Old tool result content cleared]"):
        for message in self.history:
            self.voice.prune(message, call, text)

    def compact(self, summary="A summary of the work so far.", keep=0):
        """Replace all but the last `keep` turns with a summary, and say so with the next request."""
        self.once = {"x-foldctl-compacted": "true"}
        self.history = [self.voice.user(summary), *(self.history[self.turns[-keep] :] if keep else ())]
        self.turns = [0]
