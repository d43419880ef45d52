"""One vendor's key is never sent to another."""

import pytest

from sessions.agents.base.vendors import VENDORS
from sessions.services.proxy import provider_keys
from sessions.services.upstreams import network
from sessions.services.upstreams.presets import PRESETS
from tests.server import Server
from tests.standin import Agent, Refused

ANTHROPIC = VENDORS["anthropic"]
OWN_KEYS = {
    ANTHROPIC: "sk-ant-oat01-dummy",
    VENDORS["openai"]: "sk-proj-dummy",
    VENDORS["deepseek"] + "/anthropic": "sk-" + "0a" * 16,
    PRESETS["openrouter"]: "sk-or-v1-dummy",
    PRESETS["groq"]: "gsk_dummy",
    PRESETS["xai"]: "xai-dummy",
    "https://API.kimi.com:443/coding": "sk-kimi-dummy",
    "https://api.z.ai/api/anthropic": "0a" * 16 + "." + "Z" * 16,
}


@pytest.fixture
def use_proxy(monkeypatch):
    def use(address, no_proxy=""):
        for name, value in {"https_proxy": address, "all_proxy": "", "no_proxy": no_proxy}.items():
            monkeypatch.setenv(name, value)
        network.proxy_for.cache_clear()

    use("http://127.0.0.1:1")
    yield use
    network.proxy_for.cache_clear()


@pytest.mark.parametrize("base", OWN_KEYS)
def test_a_vendor_gets_its_own_keys_and_no_others(use_proxy, base):
    for header, scheme in (("x-api-key", ""), ("authorization", "Bearer ")):
        sent = [key for key in OWN_KEYS.values() if not provider_keys.refusal(base, {header: scheme + key})]
        assert sent == [OWN_KEYS[base]]


def test_each_hosted_preset_is_a_known_vendor():
    hosted = [url for url in PRESETS.values() if url.startswith("https:")]
    assert all(provider_keys.refusal(url, {"x-api-key": OWN_KEYS[ANTHROPIC]}) for url in hosted)


@pytest.mark.parametrize("base", ["https://llm.example.com", "https://notx.ai", "https://api.x.ai.example.com"])
def test_any_other_endpoint_may_take_anybodys_key(base):
    assert not any(provider_keys.refusal(base, {"x-api-key": key}) for key in OWN_KEYS.values())


def test_a_form_that_two_vendors_share_goes_to_either_and_to_no_third():
    headers = {"authorization": "Bearer sk-" + "Ab1" * 16}
    bases = [VENDORS["openai"], PRESETS["moonshot"], ANTHROPIC]
    assert [base for base in bases if provider_keys.refusal(base, headers)] == [ANTHROPIC]


def test_a_second_key_is_looked_at_too_and_is_not_quoted():
    headers = {"authorization": "Bearer sk-or-v1-dummy", "x-api-key": "sk-ant-api03-dummy"}
    said = provider_keys.refusal(PRESETS["openrouter"], headers)
    assert "x-api-key header is not OpenRouter's" in said
    assert "dummy" not in said


def test_a_key_of_no_known_form_reaches_anthropic_only_where_a_proxy_may_replace_it(use_proxy):
    headers = {"user-agent": "claude-cli/2", "authorization": "Bearer placeholder"}
    assert not provider_keys.refusal(ANTHROPIC, headers)
    use_proxy("http://127.0.0.1:1", no_proxy="anthropic.com")
    assert "not Anthropic's" in provider_keys.refusal(ANTHROPIC, headers)
    assert not provider_keys.refusal(VENDORS["openai"], headers)


@pytest.mark.slow
def test_behind_a_proxy_a_foreign_key_does_not_leave_the_gateway(tmp_path, provider):
    """The stand-in is the proxy, and answers in the vendor's place."""
    proxies = {"http_proxy": provider.url, "https_proxy": provider.url, "no_proxy": ""}
    with Server(tmp_path, FOLDCTL_UPSTREAM_DEEPSEEK="http://api.deepseek.com", **proxies) as server:
        url = server.command("url", "deepseek").stdout.strip()
        with pytest.raises(Refused) as refused:
            Agent(url, "chat", headers={"authorization": "Bearer sk-ant-oat01-dummy"}).say("Hello.")
        assert (refused.value.status, provider.requests) == (401, [])
        assert b"not DeepSeek's" in refused.value.body
        Agent(url, "chat", headers={"authorization": "Bearer sk-" + "0a" * 16}).say("Hello.")
    assert provider.last.headers["host"] == "api.deepseek.com"
