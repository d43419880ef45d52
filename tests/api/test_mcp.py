"""MCP, through the SDK's own client."""

import asyncio
import json
import re

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from sessions.models import Token
from sessions.services.accounts import permissions
from tests.api.clients import LOCAL, token_of
from tests.api.test_operations import PNG
from tests.work import turn


def connected(url, token, use, mode="auto"):
    async def run():
        headers = {"authorization": f"Bearer {token}"}
        async with (
            httpx2.AsyncClient(headers=headers, **LOCAL) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            return await use(client)

    return asyncio.run(run())


@pytest.fixture
def call(server, user):
    def call(name, query="", caller=user, mode="auto", **arguments):
        arguments |= {"query": query} if query else {}
        url = f"{server.url}/mcp{arguments.pop('suffix', '')}"
        result = connected(url, token_of(caller), lambda client: client.call_tool(name, arguments), mode)
        fields = json.loads(result.content[0].text)
        assert result.is_error == ("error" in fields)
        return fields | {"content": result.content[1:]}

    return call


def passages(found):
    """Each one's session, item and text."""
    return re.findall(r"(?ms)^session (\d+) (§\w+§)[^\n]*\n⟦(.*?)⟧", found["content"][0].text)


@pytest.fixture
def projects(make_agent, provider, user):
    """Two sessions in /code/shop, after one in /code/blog."""
    for folder, topic in (("blog", "feed"), ("shop", "cart"), ("shop", "till")):
        agent = make_agent(system=f"Working directory: /code/{folder}")
        turn(agent, provider, f"Fix the {topic}.", steps=1, lines=5, topic=topic)
    agent.say("See this.", PNG)
    return list(user.agent_sessions.order_by("pk"))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_agent_recalls_an_earlier_session(server, user, call, projects, mode):
    tools = connected(f"{server.url}/mcp", token_of(user), lambda client: client.list_tools(), mode).tools
    assert [tool.name for tool in tools] == ["list_sessions", "search", "expand"]
    listed = call("list_sessions", mode=mode, project="/code/shop")
    assert [each["title"] for each in listed["sessions"]] == ["Fix the till.", "Fix the cart."]
    session, item = passages(call("search", "3 line CART0", mode=mode, project="/code/shop"))[0][:2]
    read = call("expand", session=session, id=item, mode=mode)
    assert read["content"][0].text == "\n".join(f"cart0 line {n}: all is well here" for n in range(5))


def test_one_project_is_searched_unless_asked(call, projects):
    def found(**arguments):
        return [int(hit[0]) for hit in passages(call("search", '"line 3"', **arguments))]

    blog, cart, till = (session.pk for session in projects)
    assert found(suffix="?project=/code/blog", project="/code/shop") == [till, cart]
    assert found(suffix="?project=/code/blog/") == found(project="/code/blog") == found(session=blog) == [blog]
    assert found(project="*") == [till, cart, blog]


def test_among_several_projects_none_is_guessed(call, projects):
    for refused in (call("search", "line 3"), call("list_sessions")):
        assert "`project`" in refused["error"] and "/code/" not in refused["error"]
    projects[0].delete()
    assert call("list_sessions")["total"] == 2


def test_a_cursor_walks_every_hit_once(call, make_agent, user):
    for n in range(12):
        make_agent().say(f"Needle {n}.")
    first = call("search", "needle")
    rest = call("search", "needle", cursor=first["nextCursor"])
    assert [hit[2] for hit in passages(first) + passages(rest)] == [f"Needle {n}." for n in reversed(range(12))]
    assert rest["nextCursor"] is None


def test_an_image_comes_back_as_one(call, projects):
    assert call("expand", session=projects[2].pk, id="I6")["content"][0].data == PNG


def test_only_the_callers_own_archive_is_open(call, projects, user, make_user):
    friend = make_user()
    permissions.share(projects[0], user, friend.username, "view")
    assert call("list_sessions", caller=friend, project="*")["sessions"] == []
    assert call("search", "line", caller=friend, project="*")["passages"] == 0
    for session in projects[:2]:
        assert "error" in call("expand", caller=friend, session=session.pk, id="U1")
        assert "error" in call("search", "line", caller=friend, session=session.pk)


def test_mistakes_are_explained(call):
    assert "query" in call("search")["error"]
    assert "cursor" in call("search", "x", cursor="nonsense")["error"]
    assert "list_sessions" in call("delete")["error"]


def test_the_token_and_the_host_are_checked(server, user):
    def status(token, **headers):
        headers |= {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
        ask = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}  # with no handshake: no process remembers one
        return httpx2.post(f"{server.url}/mcp", json=ask, headers=headers, **LOCAL).status_code

    token = token_of(user)
    assert [status(token), status("none"), status(token_of(user, Token.Kind.GATEWAY))] == [200, 401, 401]
    assert [status(token, host="other.example"), status(token, origin="https://other.example")] == [403, 403]
