"""Invented code bases, and the tasks that the demo's user sets in them."""

import random
import struct
import zlib
from collections.abc import Iterable
from itertools import product

from msgspec import Struct

from sessions.protocols.jsonbytes import Json

VERBS = ("load", "parse", "validate", "merge", "refresh", "settle", "encode", "resolve", "expire", "reconcile")
BODIES = (
    '    if not {noun}.{field}:\n        raise {Noun}Error(f"{noun} {{{noun}.id}} has no {field}")',
    '    rows = store.select("{noun}s", {field}={noun}.{field}, limit=PAGE_SIZE)',
    "    for attempt in range(MAX_ATTEMPTS):\n        if client.{verb}({noun}.id):\n            break",
    '    logger.info("{verb} %s", {noun}.id, extra={{"{field}": {noun}.{field}}})',
    "    with store.transaction():\n        store.update({noun}, {field}=normalise_{field}({noun}.{field}))",
    '    cached = cache.get(("{noun}", {noun}.id))\n    if cached is not None and not force:\n        return cached',
)
RULES = (
    "check its `{field}` first, and refuse an empty one",
    "never trust the `{field}` that a client sends",
    "keep the old `{field}` until the transaction commits",
    "log the `{field}`, and nothing that names a person",
)
SERVERS = {
    "jira": [
        f"{verb}_{noun}" for noun in ("issue", "sprint", "comment", "board") for verb in ("get", "create", "search")
    ],
    "github": ["list_pull_requests", "get_issue"],
    "sentry": ["list_errors", "get_trace", "resolve_error"],
}
OPTIONS = ("project", "owner", "label", "status", "milestone", "component", "priority", "team", "version", "page")


class Project(Struct, frozen=True):
    name: str
    agent: str
    model: str
    nouns: tuple[str, ...]
    fields: tuple[str, ...]
    tasks: tuple[str, ...]
    steps: int  # in a turn, about
    hours_ago: float
    policy: dict[str, object]
    pauses: tuple[int, ...]  # seconds before each task, in turn
    servers: tuple[str, ...] = ()  # MCP servers
    late_server: str = ""  # one that the user connects halfway through
    references: tuple[str, ...] = ()  # documents that the agent reads at the start, and again once they are folded
    favourite: str = ""  # a file that it reads in every turn
    last_policy: dict[str, object] = {}  # what the user changes before the last task

    @property
    def folder(self) -> str:
        return f"/demo/{self.name}"


PROJECTS = (
    Project(
        "ledger-api", "claude", "claude-opus-5-5",
        ("invoice", "refund", "payment", "customer", "webhook", "payout"), ("currency", "amount", "status", "due_date"),
        (
            "Refunds in JPY come out 100 times too large. Find the cause and fix it, without changing the public API.",
            "Good. Check whether payouts and invoices make the same assumption about minor units.",
            "Add a regression test for every zero-decimal currency that we support.",
            "The webhook retries are firing twice in staging. Is that us?",
            "Make the handler idempotent. Keep the old event ids working, since two customers replay them.",
            "Now write the migration, and make sure that it can run while the service is up.",
            "Tidy up: remove the helpers that nothing calls any more.",
            "Run everything once more and give me a summary for the pull request.",
        ),
        20, 130, {}, (40, 420, 90, 540, 5400, 200, 480, 660), servers=("jira", "github"),
    ),
    Project(
        "tile-server", "opencode", "claude-sonnet-4-5",
        ("tile", "layer", "style", "viewport", "glyph"), ("zoom", "bounds", "etag", "format"),
        (
            "Tiles at zoom 14 take over a second at p95. Profile it and tell me where the time goes.",
            "Cache the decoded layers, then. Memory has to stay under 512 MB.",
            "The chart shows a spike after each deploy. Can we warm the cache?",
            "Labels are cut off at tile edges since that change. Fix it and add a test.",
            "Document the new cache settings.",
        ),
        14, 75, {"preset": "fold-context", "summaries": False, "trigger_tokens": 90_000}, (40, 450, 600, 900, 390),
        servers=("jira",), late_server="sentry",
    ),
    Project(
        "search-indexer", "pi", "claude-sonnet-4-6",
        ("document", "segment", "query", "shard", "token"), ("language", "offset", "score", "checksum"),
        (
            "中文的单字查询总是返回空结果。请找出原因并修复，不要重建整个索引。",
            "很好。再检查一下分片合并时的偏移量有没有同样的问题。",
            "给这两处都补上测试，然后运行全部测试。",
            "最后整理一下改动，写一段提交说明。",
        ),
        18, 30, {"preset": "history-fold", "archive_files": False, "trigger_tokens": 75_000, "keep_recent": 20},
        (40, 380, 720, 1100), favourite="config/analyzers.py",
    ),
    Project(
        "booking-app", "claude", "claude-opus-5-5",
        ("booking", "room", "guest", "calendar", "reminder"), ("timezone", "starts_at", "capacity", "locale"),
        (
            "Bookings made on the night the clocks change end up an hour off. Store everything in UTC.",
            "Recurring bookings must keep their local time, though. Handle those separately.",
            "Reminders go out at the wrong hour too. Same cause?",
            "Guests abroad see the room's time with no zone beside it. Show both.",
            "The calendar export still uses floating times. Follow the same rules there.",
            "Add tests for Sydney, Berlin and Santiago.",
        ),
        14, 1.5, {"preset": "thrifty", "trigger_tokens": 56_000, "target_tokens": 30_000}, (40, 120, 400),
        servers=("jira",),
        last_policy={"mode": "review", "trigger_tokens": 73_000},
        references=tuple(f"docs/{name}.md" for name in ("zones", "recurrence", "schema", "api", "errors", "style")),
    ),
)  # fmt: skip


def source_file(project: Project, noun: str, chance: random.Random) -> list[str]:
    lines = [f'"""{noun.title()}s."""', "", "import logging", "", "from app import cache, client, store", ""]
    for verb in chance.sample(VERBS, chance.randint(5, len(VERBS))):
        for field in project.fields:
            words = {"noun": noun, "Noun": noun.title(), "verb": verb, "field": field}
            lines += "", f"def {verb}_{noun}_{field}({noun}: {noun.title()}, force: bool = False) -> {noun.title()}:"
            lines += [line for body in chance.sample(BODIES, 3) for line in body.format(**words).split("\n")]
            lines += f"    return {noun}", ""
    return lines


def document(project: Project, path: str, chance: random.Random) -> list[str]:
    lines = [f"# {path}"]
    for noun in project.nouns:
        lines += "", f"## {noun.title()}s", ""
        for verb, field in chance.sample(list(product(VERBS, project.fields)), 16):
            lines.append(f"- To {verb} a {noun}, {chance.choice(RULES).format(field=field)}.")
    return lines


def tools(servers: Iterable[str]) -> list[Json]:
    own = [{"name": name, "description": name, "input_schema": {"type": "object"}} for name in ("bash", "read", "edit")]
    return own + [_server_tool(server, name) for server in servers for name in SERVERS[server]]


def _server_tool(server: str, name: str) -> Json:
    about = "Narrows the call to this {0}. Give its key or its id; if it is left out, the default {0} applies."
    properties = {option: {"type": "string", "description": about.format(option)} for option in OPTIONS}
    return {
        "name": f"mcp__{server}__{name}",
        "description": f"{name.replace('_', ' ').capitalize()} in {server.title()}.",
        "input_schema": {"type": "object", "properties": properties},
    }


def chart_png(chance: random.Random, width: int = 480, height: int = 160) -> bytes:
    bars = [chance.randint(20, 50) + 90 * (n % 16 == 9) for n in range(width // 10)]
    colours = (b"\xf6\xf7\xf9", b"\x4f\x6b\xed")
    rows = (
        b"\0" + b"".join(colours[x % 10 < 8 and height - y <= bars[x // 10]] for x in range(width))
        for y in range(height)
    )
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(rows)),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )
