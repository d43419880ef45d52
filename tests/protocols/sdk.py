"""The scripted agent, speaking through the official SDKs and their own stream accumulators."""

import ssl

import anthropic
import openai

from tests.standin import Agent

ERRORS = (anthropic.APIError, openai.APIError)
NO_TLS = ssl.SSLContext(
    ssl.PROTOCOL_TLS_CLIENT
)  # loading the CA bundle for each client would take most of a test's time


def client(url, protocol, headers=None, retries=0):
    sdk, kind = (anthropic, anthropic.Anthropic) if protocol == "anthropic" else (openai, openai.OpenAI)
    http = sdk.DefaultHttpxClient(verify=NO_TLS, trust_env=False)
    return kind(base_url=url, api_key="dummy-key", max_retries=retries, default_headers=headers, http_client=http)


class SdkAgent(Agent):
    def __init__(self, url, protocol, retries=0, **options):
        super().__init__(url, protocol, **options)
        self.protocol = protocol
        self.client = client(url, protocol, {k: v for k, v in self.headers.items() if "foldctl" in k}, retries)

    def send(self, body):
        calls = self.client.responses if self.protocol == "responses" else None
        calls = calls or (self.client.chat.completions if self.protocol == "chat" else self.client.messages)
        if not body.pop("stream"):
            return _as_sent(calls.create(**body).to_dict(warnings=False))
        with calls.stream(**body) as stream:
            final = {"anthropic": "message", "chat": "completion", "responses": "response"}[self.protocol]
            return _as_sent(getattr(stream, f"get_final_{final}")().to_dict(warnings=False))


def _as_sent(value):
    """Without the fields that the accumulators add."""
    if isinstance(value, dict):
        kept = (key for key in value if key != "index" and not key.startswith("parsed"))
        return {key: _as_sent(value[key]) for key in kept if value[key] is not None or key in ("content", "usage")}
    return list(map(_as_sent, value)) if isinstance(value, list) else value
