"""What is kept of a provider's error: its own words, on one line, and no secret."""

import json

import pytest

from sessions.protocols import complaints


def error(message):
    return json.dumps({"type": "error", "error": {"type": "api_error", "message": message}}).encode()


@pytest.mark.parametrize(
    ("status", "body", "code", "said"),
    [
        (529, error("Overloaded"), "provider_failed", "Overloaded"),
        (
            400,
            error("prompt is too long: 9 tokens > 8 maximum"),
            "too_long",
            "prompt is too long: 9 tokens > 8 maximum",
        ),
        (404, error("model: claude-opus-4-5-20251101"), "not_found", "model: claude-opus-4-5-20251101"),
        (404, b'{"error":"no such model"}', "not_found", "no such model"),
        (429, b'{"detail":"Slow down"}', "rate_limited", "Slow down"),
        (502, b"<html><title>502 Bad Gateway</title><body>nginx", "no_answer", "502 Bad Gateway"),
        (503, b"upstream\x1b[2J connect\nerror\0", "provider_failed", "upstream [2J connect error"),
        (400, b'{"error":{"message":"\\ud800"}}', "refused", ""),
        (200, b'data: {"text":"Half"}\n\nevent: error\ndata: ' + error("Overloaded"), "broke_off", "Overloaded"),
        (200, b'data: {"text":"The prompt is too long, and \\"message\\": \\"x\\""}', "broke_off", ""),
    ],
)
def test_the_cause_and_the_words(status, body, code, said):
    complaint = complaints.read(status, body)
    assert (complaint.code, complaint.said) == (code, said)


@pytest.mark.parametrize(
    "quoted",
    ["hunter2", "my.long-password", "long-pas", "in-query", "a-segment-of-the-path", "sk-other", "a***z", "f0" * 16],
)  # fmt: skip
def test_no_secret_is_kept(quoted):
    headers = [("Authorization", "Bearer hunter2"), ("x-proxy-token", "my.long-password"), ("x-app", "Wrong")]
    secrets = complaints.credentials("https://llm.example/a-segment-of-the-path/v1?key=in-query", headers)
    assert complaints.read(401, error(f"Wrong key: {quoted}."), secrets).said == "Wrong key: [hidden]."


def test_a_long_error_is_cut_between_words():
    said = complaints.read(400, error("invalid " * 500)).said
    assert said.endswith(" invalid …") and len(said) <= complaints.LONGEST + 1
