"""A proxy behind the gateway that sends requests back to it."""

import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sessions.gateway.asgi import Downstream
from sessions.gateway.upstream import UpstreamClient
from sessions.services.upstreams import registry
from tests.standin import Agent, Refused


@pytest.fixture
def relay():
    """Sends each request on to its `target`, with its headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            made.laps += 1
            assert made.laps < 5
            body = self.rfile.read(int(self.headers["content-length"]))
            headers = {k: v for k, v in self.headers.items() if k.lower() not in ("host", "accept-encoding")}
            try:
                response = urllib.request.urlopen(urllib.request.Request(made.target + self.path, body, headers))
            except urllib.error.HTTPError as error:
                response = error
            with response:
                self.send_response(response.status)
                self.send_header("content-type", response.headers["content-type"])
                self.end_headers()
                self.wfile.write(response.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.laps = 0
        threading.Thread(target=made.serve_forever, args=[0.02], daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def by_relay(server, user, relay):
    return server.url + registry.gateway_path(user, registry.register(user, f"http://127.0.0.1:{relay.server_port}"))


@pytest.mark.parametrize("ending", ["", "~codex"], ids=["recorded", "passing through"])
@pytest.mark.parametrize("protocol", ["anthropic", "chat", "responses"])
def test_a_request_that_comes_round_is_stopped_with_the_proxys_name(relay, by_relay, protocol, ending):
    relay.target = by_relay + ending
    with pytest.raises(Refused) as refused:
        Agent(relay.target, protocol).say("Hello.")
    assert (refused.value.status, relay.laps) == (508, 1)
    assert f"loop: the upstream at 127.0.0.1:{relay.server_port} sent it back" in str(refused.value)


def test_a_second_visit_on_the_way_to_another_upstream_is_no_loop(relay, by_relay, gateway, provider):
    relay.target = gateway()
    assert Agent(by_relay, headers={"cdn-loop": "theirs"}).say("Hello.") == "Reply number 1."
    assert provider.last.headers["cdn-loop"].startswith("theirs, ")


def test_a_vendors_own_api_is_sent_no_mark():
    client = Downstream({"method": "POST", "query_string": b"", "headers": [(b"x-api-key", b"k")]}, None, None)
    assert UpstreamClient(None, "https://api.anthropic.com", "/v1/messages", client, True).headers == [
        ("x-api-key", "k")
    ]
