"""A request is sent again only if a reused connection ended before the provider had it."""

import http.client
import select
import socket
import ssl
import struct
import sys
import time

import pytest
import uvloop
from yarl import URL

from sessions.services.upstreams import network
from sessions.services.upstreams.transport import NoAnswer, Transport
from tests.protocols.test_network import certified
from tests.standin.sockets import listening


class Line:
    """A provider that treats each request, on whichever connection, as its script says. After that it answers."""

    def __init__(self, *script, tls=None):
        self.script = list(script)
        self.tls = tls
        self.taken = []

    def __call__(self, connection):
        self.latest = self.tls.wrap_socket(connection, server_side=True) if self.tls else connection
        with self.latest as connection:
            while connection.fileno() >= 0 and (self.script.pop(0) if self.script else answer)(self, connection):
                pass

    def take(self, connection):
        with connection.makefile("rb") as stream:
            if not stream.readline():
                raise ConnectionError
            self.taken.append(stream.read(int(http.client.parse_headers(stream)["content-length"])))


def answer(line, connection):
    line.take(connection)
    connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
    return True


def take_and_close(line, connection):
    line.take(connection)


def work_and_reset(line, connection):
    line.take(connection)
    time.sleep(0.1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def close_unread(line, connection):
    select.select([connection], [], [])


def send(line, *bodies, method="POST", between=lambda: None):
    """The status of each, or None for no answer."""

    async def play(url):
        statuses = []
        async with Transport() as transport:
            for body in bodies:
                try:
                    async with await transport.request(method, url, body=body) as response:
                        statuses.append(response.status)
                except NoAnswer:
                    statuses.append(None)
                between()
        return statuses

    with listening(line) as address:
        return uvloop.run(play(URL(f"{'https' if line.tls else 'http'}://{address}")))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "authority.pem"
    server = certified(path)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(path)
    return server, client


@pytest.fixture(params=["http", "https"])
def tls(request, certificate, monkeypatch):
    server, client = certificate
    monkeypatch.setattr(network, "trust", lambda: network.Trust(client, [], {}))
    return server if request.param == "https" else None


@pytest.mark.parametrize("method", ["POST", "PUT"])  # aiohttp has a retry of its own for the second
@pytest.mark.parametrize("fault", [take_and_close, close_unread])
def test_a_fresh_connection_is_not_tried_again(fault, method, tls):
    assert send(Line(fault, tls=tls), b"one", method=method) == [None]


@pytest.mark.parametrize("fault", [take_and_close, work_and_reset])
def test_a_request_that_was_taken_on_a_reused_connection_is_not_sent_again(fault, tls):
    line = Line(answer, fault, tls=tls)
    assert send(line, b"one", b"two", b"three") == [200, None, 200]
    assert line.taken == [b"one", b"two", b"three"]


@pytest.mark.parametrize("size", [3, 8_000_000])
def test_a_request_that_a_reused_connection_left_unread_is_sent_again(size, tls):
    line = Line(answer, close_unread, tls=tls)
    assert send(line, b"one", bytes(size)) == [200, 200]
    assert list(map(len, line.taken)) == [3, size]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells what was acknowledged.")
def test_a_request_that_was_still_on_its_way_at_the_close_is_sent_again(tls):
    def close_later(line, connection):
        close_unread(line, connection)
        time.sleep(0.1)
        socket.socket.shutdown(connection, socket.SHUT_WR)
        time.sleep(0.1)

    line = Line(answer, close_later, tls=tls)
    assert send(line, b"one", bytes(1_000_000)) == [200, 200]
    assert list(map(len, line.taken)) == [3, 1_000_000]


def test_an_idle_connection_that_has_just_closed_is_not_used(tls):
    line = Line(tls=tls)

    def close_before_the_event_loop_can_see_it():
        if len(line.taken) == 1:
            socket.socket.shutdown(line.latest, socket.SHUT_RDWR)

    assert send(line, b"one", b"two" * 100, between=close_before_the_event_loop_can_see_it) == [200, 200]
    assert line.taken == [b"one", b"two" * 100]
