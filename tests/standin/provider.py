"""The stand-in's server: it records, checks, counts and answers from a script."""

import asyncio
import json
import threading
import time
from collections import deque
from dataclasses import replace
from functools import lru_cache

from aiohttp import web

from sessions import vocab
from tests.standin import chat, messages, responses
from tests.standin.script import Cut, Invalid, Reply, Request, Stale, Stall, Status, StreamError, fingerprint

ROUTES = {
    "/v1/messages": (messages, "generate"),
    "/v1/messages/count_tokens": (messages, "count"),
    "/chat/completions": (chat, "generate"),
    "/responses": (responses, "generate"),
    "/responses/input_tokens": (responses, "count"),
    "/responses/compact": (responses, "compact"),
}
ATTACHMENT_TOKENS = 1_200
LOOK_BACK = 20
count = lru_cache(maxsize=20_000)(vocab.count)


class Provider:
    """Use as `with Provider() as provider:`. Every setting is an attribute, and may change between requests."""

    def __init__(self, tls=None, **settings):
        self.tls = tls
        self.requests = []
        self.queue = deque()
        self.reset(**settings)

    def reset(self, **settings):
        self.default = lambda request: Reply(f"Reply number {len(self.requests)}.")
        self.window = 10_000_000  # the longest prompt, in our tokens
        self.max_bytes = 32_000_000
        self.scale = 1.0  # our tokens for each of tiktoken's
        self.cache_ttl = 300  # 0 turns the cache off
        self.long_lives = False  # Messages: usage tells writes for an hour from the others
        self.binds = True  # Messages: thinking holds only on the prefix that it was made on
        self.flavour = "openai"  # Chat: openai, deepseek, llama.cpp, vllm or ollama. Some also shape the others.
        self.alternation = False  # Chat: the model's template wants user and assistant in turn
        self.overflow_in_stream = False  # Responses: an overflow is a `response.failed` event
        self.secret = "key"  # Responses: change it, and earlier reasoning cannot be decrypted
        self.objects_to = None  # a function from the Request to whether it is refused, or to the words for that
        self.about = {}  # by path, what a local server says when it is asked for its window
        self.delay = 0  # seconds between events
        assert settings.keys() <= vars(self).keys(), settings
        vars(self).update(settings)
        self.requests.clear()
        self.queue.clear()
        self.window_checks = []  # these requests are kept apart
        self.cached = {}
        self.held = {}  # by id, a thread's messages up to a reply, or an item of a response
        self.followers = {}  # Responses: the id of the reasoning item that each item followed

    def script(self, *entries):
        """Queue answers: a string, a Reply, a fault, or a function from the Request to one of those."""
        self.queue.extend(entries)

    @property
    def last(self):
        return self.requests[-1]

    @property
    def refusals(self):
        return [request.refused for request in self.requests if request.refused]

    @property
    def env(self):
        urls = {"ANTHROPIC": self.url, "OPENAI": self.url + "/v1", "DEEPSEEK": self.url}
        return {f"FOLDCTL_UPSTREAM_{name}": url for name, url in urls.items()}

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *error):
        self._run(self.runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def _start(self):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self.runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=self.tls).start()
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.runner.addresses[0][1]}"

    async def _handle(self, http):
        request = Request(http.method, http.path_qs, {k.lower(): v for k, v in http.headers.items()}, await http.read())
        if request.headers.get("x-foldctl-check") == "window":
            self.window_checks.append(request)
            return _json(request, self.about.get(http.path, {}), 200 if http.path in self.about else 404)
        self.requests.append(request)
        try:
            return await self._answer(http, request)
        except (asyncio.CancelledError, ConnectionError):
            request.left = True
            raise asyncio.CancelledError from None

    async def _answer(self, http, request):
        found = [route for suffix, route in ROUTES.items() if http.path.endswith(suffix) and http.method == "POST"]
        if not found:
            listing = http.path.endswith("/models")
            return _json(request, {"object": "list", "data": []} if listing else {"error": {}}, 200 if listing else 404)
        dialect, request.endpoint = found[0]
        request.protocol = dialect.NAME
        if refusal := self._check(dialect, request):
            return refusal
        if request.endpoint == "count":
            return _json(request, {"object": "response.input_tokens", "input_tokens": request.tokens})
        if request.endpoint == "compact":
            return _json(request, responses.compacted(request))
        entry = self.queue.popleft() if self.queue else self.default
        while callable(entry):
            entry = entry(request)
        if isinstance(entry, Stale):
            http.transport.abort()
            return web.Response()
        if isinstance(entry, Status):
            body = entry.body or dialect.error(entry.status, f"Scripted error {entry.status}.")
            return _json(request, body, entry.status, entry.headers)
        fault = entry if isinstance(entry, Cut) else None
        reply = fault.reply if fault else Reply(entry) if isinstance(entry, str) else entry
        if request.body.get("tool_choice") in ("none", {"type": "none"}):
            reply = replace(reply, calls=[], text=reply.text or "I may not call a tool.")
        self._use_cache(request)
        said = reply.text + reply.thinking + "".join(f"{call.name}{call.arguments}" for call in reply.calls)
        request.usage.output = round(count(said) * self.scale) + 1
        return await self._send(http, request, dialect, dialect.reply(self, request, reply), fault)

    def _check(self, dialect, request):
        if len(request.raw) > self.max_bytes:
            request.refused = "too large"
            return _json(request, dialect.error(413, "Request exceeds the maximum allowed number of bytes."), 413)
        try:
            request.body = json.loads(request.raw)
            request.pieces = list(dialect.read(self, request.body))
        except (Invalid, AttributeError, LookupError, TypeError, ValueError) as error:
            request.refused = str(error) if isinstance(error, Invalid) else repr(error)
            return _json(request, dialect.error(400, request.refused, getattr(error, "code", None)), 400)
        request.usage.prompt = sum(map(self._tokens, request.pieces))
        if objection := self.objects_to and self.objects_to(request):
            request.refused = objection if isinstance(objection, str) else "That will not do."
            return _json(request, dialect.error(400, request.refused), 400)
        if request.tokens <= self.window or request.endpoint == "count":
            return None
        request.refused = "overflow"
        if dialect is responses and self.overflow_in_stream and request.body.get("stream"):
            request.sent = responses.overflow_events(request)
            return web.Response(body=request.sent, content_type="text/event-stream")
        return _json(request, dialect.overflow(self, request), 400)

    def _tokens(self, piece):
        return round(self.scale * (ATTACHMENT_TOKENS if piece.kind in ("image", "file") else count(piece.text) + 3))

    def _use_cache(self, request):
        """Messages caches at marks and looks a short way back from each; the others cache every prefix."""
        chain = request.body["model"]
        total = 0
        prefixes = []
        now = time.monotonic()
        for piece in request.pieces:
            chain = fingerprint(chain, piece.role, piece.text, piece.call)
            total = total + self._tokens(piece)
            prefixes.append((chain, total))
        by_mark = request.protocol == "anthropic" and self.flavour != "deepseek"
        marks = [n for n, piece in enumerate(request.pieces) if piece.marked or not by_mark]
        if not marks or not self.cache_ttl:
            return
        looked = {n for mark in marks for n in range(max(0, mark - LOOK_BACK * by_mark), mark + 1)}
        hits = [n for n in looked if self.cached.get(prefixes[n][0], 0) > now]
        request.usage.read = prefixes[max(hits)][1] if hits else 0
        request.usage.written = (prefixes[marks[-1]][1] - request.usage.read) * by_mark
        self.cached |= {prefixes[n][0]: now + self.cache_ttl for n in (*marks, *hits)}

    async def _send(self, http, request, dialect, made, fault):
        response = web.StreamResponse(headers={"request-id": made["id"]})
        if request.body.get("stream"):
            response.content_type = "text/event-stream"
            chunks = list(dialect.events(self, request, made))
            at = min(fault.after, len(chunks) - 1) if fault else None
        else:
            body = json.dumps(made).encode()
            response.content_type = "application/json"
            response.content_length = len(body)
            chunks = [body[: len(body) // 2], body[len(body) // 2 :]]
            at = 1 if fault else None
        await response.prepare(http)
        for n, chunk in enumerate(chunks):
            if n == at and isinstance(fault, Stall):
                await asyncio.sleep(fault.seconds)
            elif n == at and isinstance(fault, StreamError):
                chunk = dialect.stream_error(made)
            elif n == at:
                await asyncio.sleep(0.05)  # lets the client read what it has been sent
                http.transport.close()
                return response
            request.sent += chunk
            await response.write(chunk)
            if n == at and isinstance(fault, StreamError):
                break
            await asyncio.sleep(self.delay)
        return response


def _json(request, body, status=200, headers=None):
    request.sent = body if isinstance(body, bytes) else json.dumps(body).encode()
    return web.Response(
        body=request.sent, status=status, headers={"content-type": "application/json"} | (headers or {})
    )
