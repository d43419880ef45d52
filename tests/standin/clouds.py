"""Claude as each cloud serves it. The stand-in checks the route's path, key and fields, and then the Messages rules."""

import base64
import json
import re
import struct
import zlib
from dataclasses import dataclass, field
from types import SimpleNamespace
from urllib.parse import unquote

from aiohttp import web
from botocore.eventstream import EventStreamBuffer

from tests.standin import messages
from tests.standin.agent import Agent, Broken
from tests.standin.provider import Provider
from tests.standin.script import Invalid, StreamError, require

KEY = "cloud-key"
BEARER = {"authorization": f"Bearer {KEY}"}
EVENT_STREAM = "application/vnd.amazon.eventstream"
NO_HOUR = re.compile(r"claude-(?:3|(?:sonnet|opus)-4(?:-1)?[-@]\d{8})")  # on InvokeModel and Vertex


@dataclass
class Route:
    base: str  # the path of its base URL
    model: str
    headers: dict
    path: str = "/v1/messages"
    streaming: str = ""  # the path for a stream, where it has one of its own
    version: str = ""  # `anthropic_version` in the body
    forbidden: list = field(default_factory=list)  # fields


MODELS = "/projects/my-project/locations/global/publishers/anthropic/models"
ROUTES = {
    "foundry": Route("/anthropic", "claude-opus-5-5", {"x-api-key": KEY}),
    "aws": Route("", "claude-opus-5-5", {"x-api-key": KEY, "anthropic-workspace-id": "wrkspc_1"}),
    "mantle": Route("/anthropic", "anthropic.claude-opus-5-5", BEARER),
    "vertex": Route(
        "/v1",
        "claude-opus-5-5",
        BEARER,
        MODELS + "/{model}:rawPredict",
        MODELS + "/{model}:streamRawPredict",
        "vertex-2023-10-16",
        ["model"],
    ),
    "bedrock": Route(
        "",
        "us.anthropic.claude-opus-5-5",
        BEARER,
        "/model/{model}/invoke",
        "/model/{model}/invoke-with-response-stream",
        "bedrock-2023-05-31",
        ["model", "stream", "cache_control"],
    ),
}


class Cloud(Provider):
    def __init__(self, name, **settings):
        super().__init__(**settings)
        self.name = name
        self.route = ROUTES[name]

    @property
    def base(self):
        return self.url + self.route.base

    async def _answer(self, http, request):
        if http.method != "POST":
            return web.json_response({"message": "No such operation."}, status=404)
        try:
            path, body = self._as_messages(request)
        except Invalid as error:
            request.refused = str(error)
            return web.json_response({"message": request.refused}, status=400)
        request.raw = json.dumps(body, separators=(",", ":")).encode()
        return await super()._answer(SimpleNamespace(path=path, method="POST", real=http), request)

    def _as_messages(self, request):
        route = self.route
        body = json.loads(request.raw)
        path = request.path.partition("?")[0]
        require(route.headers.items() <= request.headers.items(), "The key is missing.")
        require(body.get("anthropic_version", "") == route.version, "anthropic_version is wrong.")
        if path in (route.base + "/v1/messages/count_tokens", f"/v1{MODELS}/count-tokens:rawPredict"):
            return "/v1/messages/count_tokens", body
        require(not body.keys() & route.forbidden, "Extra inputs are not permitted")
        patterns = [route.base + each.format(model="(?P<model>[^/]+)") for each in (route.path, route.streaming)]
        plain, streamed = (re.fullmatch(pattern, path) for pattern in patterns)
        require(plain or streamed, f"There is nothing at {path}.")
        if route.streaming:
            body["model"] = unquote((plain or streamed)["model"])
            require("stream" in route.forbidden or bool(body.get("stream")) == bool(streamed), "stream is wrong.")
            body["stream"] = bool(streamed)
            require(
                not (NO_HOUR.search(body["model"]) and re.search(rb'"ttl": ?"1h"', request.raw)), "ttl: no such input"
            )
        return "/v1/messages", body

    async def _send(self, http, request, dialect, made, fault):
        if self.name != "bedrock" or not request.body["stream"]:
            return await super()._send(http.real, request, dialect, made, fault)
        events = [each.partition(b"data: ")[2].strip() for each in messages.events(self, request, made)]
        chunks = [{"bytes": base64.b64encode(each).decode(), "p": "abcd"} for each in events if b'"ping"' not in each]
        frames = [frame({":event-type": "chunk", ":message-type": "event"}, chunk) for chunk in chunks]
        if isinstance(fault, StreamError):
            failure = {":exception-type": "throttlingException", ":message-type": "exception"}
            frames[fault.after :] = [frame(failure, {"message": "Too many tokens, please wait."})]
        request.sent = b"".join(frames)
        response = web.StreamResponse(headers={"content-type": EVENT_STREAM})
        await response.prepare(http.real)
        for at in range(0, len(request.sent), 333):
            await response.write(request.sent[at : at + 333])
        return response


def frame(headers, payload):
    head = b""
    for name, value in (headers | {":content-type": "application/json"}).items():
        head += bytes([len(name)]) + name.encode() + b"\7" + len(value).to_bytes(2) + value.encode()
    body = json.dumps(payload).encode()
    made = struct.pack("!2I", len(head) + len(body) + 16, len(head))
    made += zlib.crc32(made).to_bytes(4) + head + body
    return made + zlib.crc32(made).to_bytes(4)


def frames(received):
    buffer = EventStreamBuffer()
    buffer.add_data(received)
    found = list(buffer)
    assert sum(each.prelude.total_length for each in found) == len(received)
    return found


class CloudAgent(Agent):
    def __init__(self, url, name, **options):
        self.route = ROUTES[name]
        super().__init__(url, **{"model": self.route.model, "headers": self.route.headers} | options)

    def send(self, body):
        route = self.route
        if not route.streaming:
            return super().send(body)
        path = (route.streaming if self.stream else route.path).format(model=self.model.replace("/", "%2F"))
        body = {key: value for key, value in body.items() if key not in route.forbidden}
        self.received = self.post(path, json.dumps(body | {"anthropic_version": route.version}).encode())
        if not self.stream:
            return json.loads(self.received)
        if "stream" in body:
            events = re.findall(rb"^data: (.*)", self.received, re.MULTILINE)
        elif all(each.headers[":message-type"] == "event" for each in frames(self.received)):
            events = [base64.b64decode(json.loads(each.payload)["bytes"]) for each in frames(self.received)]
        else:
            raise Broken(self.received)
        return self.voice.gather(list(map(json.loads, events)))
