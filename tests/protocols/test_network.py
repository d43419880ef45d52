"""A company's proxy and CA bundle, by the usual environment variables."""

import ssl
import subprocess

import pytest

from sessions.services.policy import upstreams
from tests.server import Server
from tests.standin import Agent, Provider, Refused


def self_signed(path):
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-subj", f"/CN={path.stem}", "-out", path, "-keyout", f"{path}.key"]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, f"{path}.key")
    return context


def test_calls_take_the_proxy_and_trust_the_bundle_and_nothing_else(tmp_path, provider):
    with Provider(self_signed(tmp_path / "ours.pem")) as ours, Provider(self_signed(tmp_path / "other.pem")) as other:
        env = dict.fromkeys(("NO_PROXY", "no_proxy", *upstreams.CA_VARIABLES), "") | {
            "http_proxy": provider.url,
            "SSL_CERT_FILE": str(tmp_path / "ours.pem"),
            "FOLDCTL_UPSTREAM_ANTHROPIC": "http://behind-the-proxy.invalid",
            "FOLDCTL_UPSTREAM_OPENAI": ours.url,
            "FOLDCTL_UPSTREAM_DEEPSEEK": other.url,
        }
        with Server(tmp_path / "home", **env) as server:
            base = server.command("url", "anthropic").stdout.strip().removesuffix("anthropic")
            Agent(base + "anthropic").say("Hello.")
            Agent(base + "openai", "chat").say("Hello.")
            with pytest.raises(Refused) as refused:
                Agent(base + "deepseek", "chat").say("Hello.")
    assert [request.headers["host"] for request in provider.requests] == ["behind-the-proxy.invalid"]
    assert (len(ours.requests), other.requests, refused.value.status) == (1, [], 502)
