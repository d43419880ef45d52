"""A company's proxy and CA bundle, by the usual environment variables."""

import json
import shutil
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from base64 import b64encode
from pathlib import Path

import pytest

from sessions.models import Token
from sessions.services.accounts import tokens
from sessions.services.reports.activity import reachability
from sessions.services.upstreams import network, registry
from tests.server import Server
from tests.standin import Agent, Provider, Refused
from tests.standin.sockets import Socks, listening

PROXIES = (*network.PROXY_VARIABLES, "NO_PROXY")
VARIABLES = (*PROXIES, *map(str.lower, PROXIES), *network.CA_VARIABLES, "SSL_CERT_DIR")
NAME = "provider.invalid"
ROOT = Path(__file__).parents[2]
QUESTION = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello."}]}).encode()


def certified(path):
    """A server's context. Like many a company's, the authority at `path` lacks the key usage that strictness asks."""

    def make(out, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{out}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={out.name}", "-out", out, *options]
        subprocess.run(command, check=True, capture_output=True)

    leaf = path.with_suffix(".leaf")
    make(path)
    make(leaf, "-CA", path, "-CAkey", f"{path}.key", "-addext", f"subjectAltName=IP:127.0.0.1,DNS:{NAME}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(leaf, f"{leaf}.key")
    return context


def by_name(provider):
    """An address that only a proxy can reach."""
    return provider.url.replace("127.0.0.1", NAME)


def ask(base):
    """A worker's call."""
    return json.loads(registry.post(f"{base}/chat/completions", {}, QUESTION, 5))["object"]


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    authority = tmp_path_factory.mktemp("tls") / "ours.pem"
    with Provider(certified(authority)) as provider:
        provider.authority = str(authority)
        yield provider


@pytest.fixture
def environment(monkeypatch):
    """Gives this process these network settings and no others."""

    def use(**values):
        for name in VARIABLES:
            monkeypatch.delenv(name, raising=False)
        for name, value in values.items():
            monkeypatch.setenv(name, value)
        network.trust.cache_clear()
        network.proxy_for.cache_clear()

    yield use
    use()


@pytest.mark.slow
def test_the_server_uses_its_own_settings_and_the_commands_tell_of_them(tmp_path, provider, secure, environment):
    environment()
    (tmp_path / "claude").write_text("#!/bin/sh\n")
    (tmp_path / "claude").chmod(0o700)
    socks = Socks("s3cret")
    with Provider(certified(tmp_path / "other.pem")) as other, listening(socks) as address:
        env = {
            "http_proxy": provider.url.removeprefix("http://"),
            "ALL_PROXY": f"socks5://me:s3cret@{address}",
            "CODEX_CA_CERTIFICATE": secure.authority,
            "NODE_EXTRA_CA_CERTS": str(tmp_path / "gone.pem"),
            "FOLDCTL_UPSTREAM_ANTHROPIC": "http://behind-the-proxy.invalid",
            "FOLDCTL_UPSTREAM_OPENAI": by_name(secure),
            "FOLDCTL_UPSTREAM_DEEPSEEK": other.url,
        }
        with Server(tmp_path / "home", **env) as server:
            base = server.command("url", "anthropic").stdout.strip().removesuffix("anthropic")
            Agent(base + "anthropic").say("Hello.")
            secure.script("Through SOCKS.")
            assert Agent(base + "openai", "chat").say("Hello.") == "Through SOCKS."
            with pytest.raises(Refused) as refused:
                Agent(base + "deepseek", "chat").say("Hello.")
            assert [request.headers["host"] for request in provider.requests] == ["behind-the-proxy.invalid"]

            # Another shell, with a proxy that the server does not use.
            server.env = {name: value for name, value in server.env.items() if name.startswith(("FOLDCTL", "HOME"))}
            server.env |= {"PATH": str(tmp_path), "PYTHONPATH": str(ROOT), "ALL_PROXY": "ftp://127.0.0.1"}
            server.env |= {name: env[name] for name in ("http_proxy", "CODEX_CA_CERTIFICATE")}
            doctor = server.command("doctor", check=False, cwd=tmp_path).stdout
            run = server.command("run", "claude", cwd=tmp_path).stderr
    assert (other.requests, refused.value.status) == ([], 502)
    assert b"its certificate is not trusted" in refused.value.body
    assert f"ok    Upstream openai: {by_name(secure)[8:]} answers through the SOCKS proxy {address}\n" in doctor
    assert f"fail  Upstream deepseek: {other.url[8:]} could not be reached: its certificate is not trusted" in doctor
    assert "note  Network: the server and this shell differ in ALL_PROXY. " in doctor
    assert "differs from this shell in ALL_PROXY. " in run
    assert "Remote Control" in run
    for text in (server.log, doctor, run):
        assert f"NODE_EXTRA_CA_CERTS is ignored: {tmp_path}/gone.pem cannot be read" in text
        assert "s3cret" not in text


def test_only_a_fresh_pass_opens_the_servers_report(server, user, monkeypatch):
    def status(text):
        request = urllib.request.Request(f"{server.url}/healthz/network", headers={"authorization": f"Bearer {text}"})
        try:
            with urllib.request.urlopen(request) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code

    fresh = reachability.pass_for(user)
    others = [tokens.text_of(tokens.create(user, kind, "mine")) for kind in Token.Kind.values]
    with monkeypatch.context() as past:
        past.setattr("django.core.signing.TimestampSigner.timestamp", lambda _: "1")
        old = reachability.pass_for(user)
    assert [status(text) for text in (fresh, "", old, *others)] == [200, 401, 401, 401, 401]


def test_settings_are_compared_by_their_effect(tmp_path, environment, user):
    for name in ("ours", "copy"):
        (tmp_path / name).write_text("a bundle")
    environment(HTTPS_PROXY="me:s3cret@proxy:1", SSL_CERT_FILE=str(tmp_path / "ours"))
    report = reachability.report(user, probe=False)
    assert "s3cret" not in repr(report)
    alike = {"https_proxy": "me:s3cret@proxy:1", "HTTP_PROXY": "", "SSL_CERT_FILE": str(tmp_path / "copy")}
    assert report.differences(alike) == []
    (tmp_path / "copy").write_text("a newer bundle")
    assert report.differences(alike | {"no_proxy": "corp"}) == ["NO_PROXY", "SSL_CERT_FILE"]


@pytest.mark.parametrize("scheme", ["socks", "socks5", "socks5h", "socks4a"])
def test_a_workers_call_goes_through_socks_which_looks_up_the_name(scheme, provider, environment):
    socks = Socks("p@ss/word")
    with listening(socks) as address:
        environment(ALL_PROXY=f"{scheme}://me:p%40ss%2Fword@{address}")
        assert ask(by_name(provider)) == "chat.completion"
    assert socks.names == [NAME]


def test_a_proxy_with_no_scheme_is_an_http_proxy(provider, environment):
    environment(HTTP_PROXY=provider.url.replace("http://", "me:s3cret@"))
    assert ask(f"http://{NAME}") == "chat.completion"
    assert provider.last.headers["proxy-authorization"] == f"Basic {b64encode(b'me:s3cret').decode()}"


@pytest.mark.parametrize(
    ("proxy", "said"),
    [
        ("socks5://me:s3cret@{socks}", "through the SOCKS proxy {socks}: the proxy refused (Username and password"),
        ("socks5://me:s3cret@{closed}", "through the SOCKS proxy {closed}: Connection refused"),
        ("socks5://me:s3cret@{http}", "through the SOCKS proxy {http}: the proxy refused"),
        ("http://me:s3cret@{http}", "through the proxy {http}: the proxy answered 407"),
        ("me:s3cret@{closed}", "through the proxy {closed}: Connection refused"),
        ("ftp://me:s3cret@{closed}", "HTTPS_PROXY names a kind of proxy that foldctl cannot use"),
        ("http://me:s3cret/x@{closed}", "HTTPS_PROXY is not a valid address"),
        ("http://localhost:0#s3cret@{closed}", "HTTPS_PROXY is not a valid address"),
        ("http://me:s3cret@", "HTTPS_PROXY is not a valid address"),
    ],
)
def test_a_proxys_fault_is_named_without_its_password(proxy, said, environment):
    def refuse(connection):
        connection.recv(65_536)
        connection.sendall(b"HTTP/1.1 407 Who is it\r\ncontent-length: 0\r\n\r\n")

    with listening(Socks("another")) as socks, listening(refuse) as http, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        places = {"socks": socks, "http": http, "closed": f"127.0.0.1:{unused.getsockname()[1]}"}
        environment(HTTPS_PROXY=proxy.format(**places))
        with pytest.raises(registry.CallFailed) as failed:
            ask(f"https://{NAME}")
    assert said.format(**places) in str(failed.value)
    assert "s3cret" not in str(failed.value)


@pytest.mark.parametrize("variable", network.CA_VARIABLES)
def test_each_variable_adds_an_authority_whatever_the_others_name(variable, secure, tmp_path, environment):
    (tmp_path / "junk").write_text("no certificate")
    environment(**dict.fromkeys(network.CA_VARIABLES, str(tmp_path / "junk")) | {variable: secure.authority})
    assert ask(secure.url) == "chat.completion"
    ignored = [name for name in network.CA_VARIABLES if name != variable]
    problem = f"is ignored: {tmp_path}/junk is not a file of PEM certificates."
    assert network.trust().problems == [f"{name} {problem}" for name in ignored]


def test_where_openssl_has_no_file_of_roots_the_systems_store_decides(secure, tmp_path, environment):
    environment(SSL_CERT_FILE=str(tmp_path / "gone"))
    with pytest.raises(registry.CallFailed, match="its certificate is not trusted"):
        ask(secure.url)
    (tmp_path / "store").mkdir()
    shutil.copy(secure.authority, tmp_path / "store")
    subprocess.run(["openssl", "rehash", tmp_path / "store"], check=True)
    environment(SSL_CERT_FILE=str(tmp_path / "gone"), SSL_CERT_DIR=str(tmp_path / "store"))
    assert ask(secure.url) == "chat.completion"
