"""Every URL, API operation and MCP tool, found from the code, as nobody and as people with too few rights."""

import re
import secrets

import pytest
from django.urls import URLResolver, get_resolver
from django.utils import timezone

from sessions.api.urls import api
from sessions.models import Job, Token
from sessions.services.accounts import permissions, tokens
from sessions.services.archive import titles
from sessions.services.reports.costs import simulations
from sessions.services.revisions import reviews
from tests.api.clients import token_of
from tests.api.test_mcp import connected
from tests.standin import Reply
from tests.team.remains import rows_of
from tests.team.visitor import Visitor
from tests.work import session_of, settle, step, turn

PUBLIC = re.compile(r"healthz|preferences/|sign-in/.*|welcome/.*|api/(docs|openapi\.json|\(\?P<rest>\.\+\))?")
PARAMETER = re.compile(r"<(?:\w+:)?(\w+)>|\{(\w+)\}")
SHUT = (403, 404, 405)
ACTS_ON_THE_CALLER = re.compile(r"sign-out|demo")  # and would end or slow the walk


def routes(resolver=None, prefix=""):
    for pattern in (resolver or get_resolver()).url_patterns:
        route = prefix + str(pattern.pattern)
        yield from routes(pattern, route) if isinstance(pattern, URLResolver) else [route]


class Victim:
    """Someone with a session, and the values that name its parts."""

    def __init__(self, user, agent, provider):
        self.user = user
        self.canary = f"zebra{secrets.token_hex(6)}"
        provider.script(step(topic=self.canary), Reply(self.canary))
        agent.say(f"About {self.canary}.")
        turn(agent, provider, steps=5, topic=self.canary)
        self.session = session_of(user)
        reviews.approve(applied := reviews.dry_run(self.session.pk, user), user)
        turn(agent, provider, steps=5, topic=self.canary)
        waiting = reviews.dry_run(self.session.pk, user)
        settle(user)
        applied.refresh_from_db()
        job = Job.objects.create(owner=user, kind=Job.Kind.SIMULATE, key=self.canary, state="failed", error=self.canary)
        # By the word before them in a path.
        self.ids = {
            "sessions": self.session.pk, "jobs": job.pk, "simulation": job.pk, "revisions": waiting.number,
            "tokens": tokens.create(user, Token.Kind.API, self.canary).pk,
            "learned": user.model_limits.create(upstream="anthropic", model=self.canary, limit=9_000).pk,
            "requests": self.session.requests.last().pk, "items": "T3", "pins": "T3", "calls": agent.calls[0][0],
            "tiers": reviews.preview(applied).change.fold.tier, "shares": user.username, "archive": 2, "messages": 2,
        }  # fmt: skip
        # By their names in a query or a body.
        self.values = {
            "session": self.session.pk, "revision": f"{self.session.pk}.{waiting.number}", "seq": 2, "item": "T3",
            "q": "zebra", "query": "zebra", "title": "Taken", "name": user.username, "level": "approve",
            "verdict": "approve",
        }  # fmt: skip

    def path(self, route):
        words = route.lstrip("/").split("/")
        filled = (self.ids.get(words[n - 1], 0) if PARAMETER.fullmatch(word) else word for n, word in enumerate(words))
        return "/" + "/".join(map(str, filled)).replace("prepare/0", "prepare/anthropic")

    def named_by(self, route):
        return any(re.search(rf"{word}/[<{{]", route) for word in self.ids)

    def state(self):
        self.user.refresh_from_db()
        return rows_of(self.user), self.user.is_active, self.user.is_superuser, self.user.password


@pytest.fixture
def victim(user, agent, provider, policy):
    policy(mode="review")
    return Victim(user, agent, provider)


def example(schema, name, values, whole):
    """A value that passes validation, so that the request gets as far as the question of rights."""
    if "$ref" in schema:
        return example(whole["components"]["schemas"][schema["$ref"].rpartition("/")[2]], name, values, whole)
    if options := schema.get("anyOf") or schema.get("allOf"):
        return example(options[0], name, values, whole)
    match schema.get("type"):
        case _ if "enum" in schema:
            return schema["enum"][0]
        case "object":
            return {key: example(schema["properties"][key], key, values, whole) for key in schema.get("required", ())}
        case "array":
            return [example(schema["items"], name.rstrip("s"), values, whole)]
        case "integer" | "number":
            return values[name] if isinstance(values.get(name), int) else max(1, schema.get("minimum", 1))
        case "boolean":
            return True
    return str(values.get("item" if name == "id" else name, "word"))


def operations(victim):
    whole = api.get_openapi_schema()
    for route, methods in whole["paths"].items():
        for method, operation in methods.items():
            schemas = {p["name"]: p["schema"] for p in operation["parameters"] if p["in"] == "query" and p["required"]}
            query = {name: example(schema, name, victim.values, whole) for name, schema in schemas.items()}
            body = operation.get("requestBody", {}).get("content", {}).get("application/json")
            sent = {"params": query | {"session": victim.session.pk}}
            yield route, method.upper(), sent | {"json": body and example(body["schema"], "", victim.values, whole)}


def pages(victim):
    for route in routes():
        if not route.startswith("api/") and not PUBLIC.fullmatch(route):
            yield route, "GET", {"params": victim.values}
            if not victim.named_by(route):
                yield route, "GET", {"params": {"q": "zebra"}}
            yield route, "POST", {"params": victim.values, "data": victim.values}


def walk(server, victim, user):
    """Yields each call's route, method and response."""
    with Visitor(server.url, user) as browser, Visitor(server.url) as program:
        program.headers |= {"authorization": f"Bearer {token_of(user)}"} if user else {}
        for client, calls in ((browser, pages(victim)), (program, operations(victim))):
            for route, method, sent in calls:
                if not (user and method != "GET" and ACTS_ON_THE_CALLER.search(route)):
                    yield route, method, client.request(method, victim.path(route), **sent)


def let_in(server, victim, user):
    """The calls that open, show or break something for a person with no right to the victim's things."""
    breaches = []
    for route, method, response in walk(server, victim, user):
        opened = victim.named_by(route) and response.status_code not in SHUT
        if opened or victim.canary in response.text or response.status_code >= 500:
            breaches.append((method, route, response.status_code))
    return breaches


def test_the_description_of_the_api_has_all_its_routes():
    described = {PARAMETER.sub("*", route).lstrip("/") for route in api.get_openapi_schema()["paths"]}
    assert {PARAMETER.sub("*", r) for r in routes() if r.startswith("api/") and not PUBLIC.fullmatch(r)} == described


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_nobody_gets_in_and_a_stranger_or_a_viewer_changes_nothing(server, victim, make_user):
    viewer = make_user()
    permissions.share(victim.session, victim.user, viewer.username, "view")
    before = victim.state()
    breaches = []
    readable = set()
    for route, method, response in walk(server, victim, None):
        if not (response.status_code == 401 or response.headers.get("location", "").startswith("/sign-in/")):
            breaches.append(("nobody", method, route, response.status_code))
    breaches += [("a stranger", *breach) for breach in let_in(server, victim, make_user())]
    for route, method, response in walk(server, victim, viewer):
        readable |= {route} if victim.canary in response.text else set()
        breaches += [("a viewer", method, route, 500)] if response.status_code >= 500 else []
    assert breaches == []
    assert len(readable) >= 10  # so the paths were real, and the canary shows wherever the session does
    assert victim.state() == before


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_nothing_of_a_session_shows_once_its_share_has_ended(server, victim, make_user):
    guest = make_user()
    session = victim.session
    permissions.share(session, victim.user, guest.username, "approve")
    simulation = simulations.start(guest, session, {"current": None})
    reviews.reject(session.revisions.get(state="proposed"), guest)
    settle(guest)
    failed = Job.objects.create(
        owner=guest, session=session, kind=simulation.kind, key=victim.canary, arguments=simulation.arguments,
        state="failed", error=victim.canary, finished_at=timezone.now(),
    )  # fmt: skip
    victim.ids |= {"jobs": failed.pk, "simulation": simulation.pk}
    pages = ["/", "/jobs/", "/decisions/", "/decisions.jsonl", "/settings/audit/"]
    pages += [f"/sessions/{session.pk}/simulation/{simulation.pk}/", "/api/jobs", f"/api/jobs/{simulation.pk}"]
    mention = re.compile(rf'{victim.canary}|/sessions/{session.pk}/|"session": ?{session.pk}\b')

    def showing():
        with Visitor(server.url, guest) as visitor:
            visitor.headers["authorization"] = f"Bearer {token_of(guest)}"
            return [path for path in pages if mention.search(visitor.get(path).text)]

    assert showing() == pages
    permissions.unshare(session, victim.user, guest.username)
    titles.rename(session, f"Renamed {victim.canary}")
    before = victim.state()
    assert showing() == []
    assert let_in(server, victim, guest) == []
    assert victim.state() == before


def test_an_admin_sees_no_more_of_a_session_than_a_stranger(server, victim, make_user):
    with Visitor(server.url, make_user(is_superuser=True)) as admin:
        for path in ("/", "/sessions/", "/settings/audit/", "/settings/data/", f"/sessions/{victim.session.pk}/"):
            assert f"About {victim.canary}" not in admin.get(path).text


def test_no_mcp_tool_opens_without_an_api_token_or_shows_anothers_session(server, victim, make_user):
    async def call_all(client):
        texts = {}
        for tool in (await client.list_tools()).tools:
            schema = tool.input_schema
            names = [*schema.get("required", ()), *({"session", "id", "item"} & schema["properties"].keys())]
            arguments = {name: example(schema["properties"][name], name, victim.values, {}) for name in names}
            everywhere = {"project": "*"} if "project" in schema["properties"] else {}
            texts[tool.name] = str((await client.call_tool(tool.name, arguments | everywhere)).content)
        return texts

    url = f"{server.url}/mcp"
    assert all(victim.canary in text for text in connected(url, token_of(victim.user), call_all).values())
    assert not any(victim.canary in text for text in connected(url, token_of(make_user()), call_all).values())
    for token in ("", token_of(victim.user, Token.Kind.GATEWAY)):
        with Visitor(server.url, victim.user) as visitor:  # a cookie is no token
            headers = {"authorization": f"Bearer {token}"} if token else {}
            assert visitor.post("/mcp", headers=headers, json={}).status_code == 401
            assert visitor.get("/api/sessions", headers=headers).status_code == 401
