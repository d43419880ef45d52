"""Many kinds of secret, cut at every point in each way that foldctl cuts, beside words that they happen to contain."""

import base64
import json
import random
import re
import textwrap

import pytest

from sessions.engine.history.quotes import excerpt, fence
from sessions.engine.index.names import names_in
from sessions.services.archive import redaction
from sessions.services.archive.fragments import FRAME
from sessions.services.archive.redaction import PURGED
from sessions.services.archive.rewrites import Remover


def noise(seed, length, encode=base64.b64encode):
    return encode(random.Random(seed).randbytes(length)).decode()[:length]


def pem(seed):
    body = textwrap.wrap(f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASC{noise(seed, 140)}", 64)
    return "\n".join(["-----BEGIN PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----"])


JWT_HEAD = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9"
# Each secret, with ordinary text that shares some of it.
SECRETS = {
    "postgresql://shop:pw@localhost:5432/production": "Never touch production, only localhost:5432, by postgresql",
    "mongodb+srv://reporting:Xk29_fjq8LmZ@analytics.example.net/customers": "customers and reporting of analytics",
    f"https://hooks.example.com/services/T0AB12CD3/{noise(1, 24)}": "Post it to the services of example.com",
    "correct horse battery staple": "The battery is correct here, and the horse battery is a toy",
    "remember-everything-tomorrow-morning": "tomorrow I remember everything",
    "производство-секрет-пароль": "производство работает",
    "我的密码是春眠不觉晓处处闻啼鸟": "我的密码是什么",
    "Summer2024!warehouse": "warehouse opens in Summer",
    'pa"ss\\wörd§T1/Zq81xkfw': "A password",
    "qwertzuiopasdfgh": "A qwertz keyboard",
    f"sk-ant-api03-{noise(2, 60, base64.urlsafe_b64encode)}": "Keys start with sk-ant",
    f"ghp_{noise(3, 36, base64.b32encode)}": "A ghp_ token",
    f"AWS_SECRET_ACCESS_KEY={noise(4, 40)}": "The SECRET and the ACCESS",
    f"{JWT_HEAD}.{noise(5, 40, base64.urlsafe_b64encode)}.{noise(6, 43, base64.urlsafe_b64encode)}": "A token",
    pem(7): "The file starts with -----BEGIN PRIVATE KEY-----\nand has a PRIVATE KEY",
}
every_secret = pytest.mark.parametrize("secret", SECRETS, ids=range(len(SECRETS)))


def remover(secret):
    return Remover(redaction.without(secret), [secret])


def bare(secret):
    return redaction.ARMOUR.sub("", secret).strip()


@every_secret
def test_the_hashes_find_the_spellings_that_the_secret_itself_does(secret):
    text = f"A {secret} B {json.dumps(secret)} C {json.dumps(json.dumps(secret))} D {redaction.one_line(secret)}"
    left = f'A {PURGED} B "{PURGED}" C "\\"{PURGED}\\"" D {PURGED}'
    assert redaction.without(secret)(text) == left
    assert redaction.Scrubber(redaction.rules(1, secret)).text(text) == left


@every_secret
def test_a_marked_cut_leaves_nothing_of_four_characters_or_more(secret):
    scrub = remover(secret).derived
    text = bare(secret)
    for size in range(4, len(text)):
        start = text[:size].strip(FRAME + "\\")
        end = text[-size:].strip(FRAME)
        assert scrub(excerpt(f"Use {start} and so on", len(redaction.one_line(start)) + 4)) == f"Use {PURGED}…"
        assert scrub(f"{fence(f'Use {start}')} (continues)") == f"⟦Use {PURGED}⟧ (continues)"
        assert scrub(fence(f"…{end} failed")) == f"⟦…{PURGED} failed⟧"
        assert scrub(f"Use {start}[…]{end} now") == f"Use {PURGED}[…]{PURGED} now"


@every_secret
def test_a_search_snippet_or_a_page_leaves_at_most_one_whole_word(secret):
    scrub = remover(secret).derived
    text = bare(secret)
    for size in range(8, len(text)):
        for snippet in (f"= {text[:size]}", f"{text[-size:]} =", text[3 : 3 + size]):
            left = json.loads(scrub(json.dumps({"snippet": snippet}, ensure_ascii=False)))["snippet"]
            left = left.replace(PURGED, "").strip(" =:/@-+!.")
            assert len(left) < 8 or (left.isalpha() and left in re.findall(r"\w+", secret)), snippet


@every_secret
def test_the_names_that_an_index_takes_from_a_secret_go(secret):
    for name in names_in(bare(secret)):
        if len(name) >= 8 and not name.endswith((".com", ".net")):
            assert remover(secret).derived(fence(f"aName {name} zName")) == f"⟦aName {PURGED} zName⟧"


@every_secret
def test_ordinary_words_stay_though_the_conversation_never_said_them(secret):
    for text in (SECRETS[secret], fence(f"{SECRETS[secret]}.")):
        assert remover(secret).derived(text) == text
        assert remover(secret).original(text) == text


@every_secret
def test_what_the_conversation_said_stays_wherever_it_is_cut(secret):
    said = redaction.one_line(f"{SECRETS[secret]} {bare(secret)[2:-2]}x")
    scrub = remover(secret).derived
    for size in range(len(SECRETS[secret])):
        for text in (fence(excerpt(said, size)), f"{fence(said[:size])} (continues)"):
            assert scrub(text, said.__contains__) == text


@pytest.mark.parametrize(
    "secret, text, left",
    [
        ("sk-9fK2mQ7xLp4Rt8Vw3Zb6", "KEY=sk-9fK2mQ7xLp4Rt8V... [9 more]", "KEY=[purged]... [9 more]"),
        ("sk-9fK2mQ7xLp4Rt8Vw3Zb6", "KEY=sk-9fK2mQ7xLp4Rt8V\nPORT=1", "KEY=[purged]\nPORT=1"),
        ("sk-9fK2mQ7xLp4Rt8Vw3Zb6", "…2mQ7xLp4Rt8Vw3Zb6 is wrong", "…[purged] is wrong"),
        ("postgresql://shop:pw@localhost:5432/production", "postgresql://shop:pw@local…", "[purged]…"),
        (pem(7), pem(7)[:120], "-----BEGIN PRIVATE KEY-----\n[purged]\n[purged]"),
    ],
    ids=range(5),
)
def test_a_message_loses_a_secret_that_a_tool_cut_short(secret, text, left):
    assert remover(secret).original(text) == left


@pytest.mark.parametrize(
    "secret, text",
    [
        ("postgresql://shop:pw@localhost:5432/production", "localhost:5432/production is off limits"),
        ("postgresql://shop:pw@localhost:5432/production", "postgresql://shop:other@localhost:5432/production"),
        (f"https://hooks.example.com/services/{noise(1, 48)}", "Like https://hooks.example.com/services/..."),
        ("https://example.com/apikey/8f3a", "See https://example.com/api for more"),
        (f"{JWT_HEAD}.{noise(1, 40)}", f"{JWT_HEAD}.{noise(2, 40)}"),
        (pem(7), pem(8)),
    ],
    ids=range(6),
)
def test_a_message_keeps_what_only_starts_or_ends_alike(secret, text):
    assert remover(secret).original(text) == text
