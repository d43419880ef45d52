"""What the pages can do, by the API."""

import json

import pytest

from sessions.models import Job, Token
from sessions.services.accounts import tokens
from sessions.services.policy import policies
from tests.api.clients import Api, token_of
from tests.standin import Call, Reply
from tests.work import carries, in_results

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def test_only_a_live_api_token_opens_it(server, user):
    revoked = tokens.create(user, Token.Kind.API, "old")
    tokens.revoke(user, revoked.pk)
    for token in ("none", token_of(user, Token.Kind.GATEWAY), tokens.text_of(revoked)):
        with Api(server.url, token) as api:
            response = api.get("/sessions")
        assert response.status_code == 401 and "API token" in response.json()["detail"]


def test_the_docs_need_no_token_and_no_other_host(server):
    with Api(server.url, "none") as api:
        page = api.get("/", follow_redirects=True)
        described = api.get("/openapi.json").json()
        assert api.get("/nothing").json()["detail"].startswith("There is no such operation")
    assert "swagger-ui-bundle.js" in page.text and "//" not in page.text
    assert "script-src 'self';" in page.headers["content-security-policy"]
    assert "query" in json.dumps(described["paths"]["/api/sessions/{session}/tools/context_search"])


def test_bad_input_names_its_field(api):
    assert list(api.get("/sessions", params={"limit": 0}).json()["problems"]) == ["limit"]
    assert list(api.post("/simulations", json={}).json()["problems"]) == ["policies"]
    assert api.post("/simulations", content=b"{").status_code == 400
    assert api.put("/policy", content=b" " * 3_000_000).status_code == 413
    assert api.get(f"/sessions/{10**30}").status_code == 404
    assert api("GET", "/sessions", text="\0")["count"] == 0


def test_a_session_is_listed_read_renamed_and_deleted(api, worked):
    [listed] = api("GET", "/sessions", text="parser")["items"]
    assert (listed["title"], listed["calls"], listed["live"]) == ("Fix the parser.", 9, True)
    profile = api("GET", f"{worked}/profile")
    assert profile["by_tool"]["run"] > 10_000 and profile["decision"] in ("too_little_to_remove", "short_session")
    assert profile["lines"]["trigger_source"] == "ratio"
    assert [branch["kind"] for branch in api("GET", f"{worked}/branches")["items"]] == ["main"]
    page = api("GET", f"{worked}/messages", offset=2, limit=3)
    assert (page["count"], [message["seq"] for message in page["items"]]) == (18, [2, 3, 4])
    assert (
        api("GET", "/events", session=listed["id"], mark="profile")["items"][0]["trigger"]
        == profile["lines"]["trigger"]
    )
    assert api("PATCH", worked, {"title": " Parser "})["title"] == "Parser"
    api("DELETE", worked)
    assert api.get(worked).status_code == 404


def test_a_fold_is_previewed_approved_inspected_and_undone(api, worked, program, provider):
    preview = api("POST", f"{worked}/revisions")
    one = f"{worked}/revisions/{preview['revision']['number']}"
    assert api("GET", "/revisions", state="proposed")["count"] == 1 and api("GET", one) == preview
    assert [api("POST", f"{one}/approve")["state"] for _ in range(2)] == ["approved"] * 2
    program.say("Go on.")
    [tier] = api("GET", f"{worked}/tiers")["items"]
    assert (tier["name"], tier["kind"], tier["older"]) == (preview["tier"], "fold", [])
    leaving = preview["leaving"]
    assert (tier["first_seq"], tier["last_seq"], tier["message_count"]) == (leaving[0], leaving[-1], len(leaving))
    assert carries(preview["text"], provider.last) and not in_results("parser0 line 77", provider.last)
    last = f"{worked}/requests/{api('GET', f'{worked}/requests')['items'][-1]['id']}"
    first_call = program.calls[0][0]
    assert first_call in json.dumps(api("GET", last, side="sent"))
    assert first_call not in json.dumps(api("GET", last))
    [hit] = api("GET", "/search", query="PARSER0 line 77", state="folded")["hits"]
    assert "parser0 line 149" in api("POST", f"{worked}/tools/context_expand", {"id": hit["id"], "limit": 9000})["text"]
    assert api("GET", f"{one}/undo")["saving"] < 0 and api("POST", f"{one}/undo")["state"] == "undone"
    assert api.post(f"{one}/reject").status_code == 409
    assert [api("GET", f"{worked}/tiers", state=state)["count"] for state in ("applied", "undone")] == [0, 1]
    program.say("And on.")
    assert in_results("parser0 line 77", provider.last)


def test_pins_releases_and_compaction(api, worked, program, provider, summarizer):
    largest = [item["id"] for item in api("GET", f"{worked}/profile")["largest"]]
    api("PUT", f"{worked}/pins/{largest[0]}")
    refused = api.post(f"{worked}/tools/context_release", json={"ids": largest[:2], "reason": "Done."})
    assert refused.status_code == 400 and f"pinned: {largest[0]}" in refused.json()["detail"]
    api("DELETE", f"{worked}/pins/{largest[0]}")
    assert api.put(f"{worked}/pins/T999").status_code == 404
    assert api("POST", f"{worked}/tools/context_release", {"ids": largest[:1], "reason": "Done."})["queued"]
    assert api("POST", f"{worked}/tools/context_status", {"ids": largest[:1]})["entries"][0]["state"] == "queued"
    proposed = api("POST", f"{worked}/revisions", kind="release")
    assert len(proposed["releases"]) == 1 and proposed["text"] is None
    assert api("POST", f"{worked}/revisions/{proposed['revision']['number']}/reject")["state"] == "rejected"
    [release] = api("GET", f"{worked}/releases", state="rejected")["items"]
    assert f"T{release['item']}" in largest[0] and api("GET", f"{worked}/releases")["count"] == 0
    assert api("POST", f"{worked}/tools/context_compact", {"reason": "Enough."})["status"] == "queued"
    number = api.finish(api("POST", f"{worked}/compact"))["revision"]
    assert "The work so far, in brief." in api("GET", f"{worked}/revisions/{number}")["text"]
    assert "takes: query" in api.post(f"{worked}/tools/context_search", json={"q": "x"}).json()["detail"]


def test_an_image_comes_back_to_a_person_and_to_the_model(api, program, provider):
    provider.script("Seen.", Reply(calls=[Call("context_expand", {"id": "I2"}), Call("context_expand", {})]))
    program.say("Look.", PNG)
    program.add("Again.")
    _, (good, bad) = program.step()
    path = f"/sessions/{program.session}"
    assert api("POST", f"{path}/tools/context_expand", {"id": "I2"})["attachment"]["data"] == PNG
    assert PNG in json.dumps(api("POST", f"{path}/calls/{good[0]}")["messages"])
    assert api("POST", f"{path}/calls/{bad[0]}")["error"] is True
    assert api.post(f"{path}/calls/nothing").status_code == 404


def test_a_share_opens_only_what_its_level_allows(server, api, worked, make_user):
    friend = make_user()
    release = {"ids": ["T3"], "reason": "Done."}
    with Api(server.url, token_of(friend)) as theirs:

        def statuses():
            return [
                theirs.post(f"{worked}/tools/context_search", json={"query": "parser"}).status_code,
                theirs.post(f"{worked}/tools/context_release", json=release).status_code,
                theirs.post(f"{worked}/tools/context_compact", json={"reason": "Done."}).status_code,
                theirs.delete(worked).status_code,
            ]

        assert statuses() == [404] * 4 and theirs("GET", "/search", query="parser")["hits"] == []
        api("PUT", f"{worked}/shares/{friend.username}")
        assert statuses() == [200, 403, 403, 403]
        api("PUT", f"{worked}/shares/{friend.username}", level="approve")
        assert statuses() == [200, 200, 200, 403]
        assert api("GET", f"{worked}/shares")[0] == {"name": friend.username, "level": "approve"}
        api("DELETE", f"{worked}/shares/{friend.username}")
        assert statuses() == [404] * 4


def test_an_export_imports_verifies_and_can_be_purged(server, api, worked, make_user):
    exported = api.get(f"{worked}/export").content
    assert "Now the lexer." in api.get(f"{worked}/export", params={"format": "markdown"}).text
    with Api(server.url, token_of(make_user())) as theirs:
        [taken] = theirs.finish(theirs.post("/import", files={"files": ("a.jsonl", exported)}).json())["sessions"]
        verdict = theirs("GET", f"/sessions/{taken['session']}/verify")
        assert (verdict["messages"], verdict["problems"]) == (18, [])
        assert theirs("POST", "/purge", {"secret": "parser0 line 77"})["messages"] == 1
        assert theirs("GET", "/search", query="parser0 line 77")["hits"] == []
    assert api("GET", "/search", query="parser0 line 77")["hits"]


def test_layers_resolve_with_their_sources_and_warnings(api, worked, program):
    api("PUT", "/policy", {"preset": "cautious", "mode": "review"})
    api("PUT", "/policy", {"keep_recent": 7}, model="claude-*")
    own = api("PATCH", "/policy", {"target_tokens": 500}, session=program.session)
    assert [own["sources"][name] for name in ("index_tokens", "mode", "keep_recent", "target_tokens")] == [
        "preset", "user", "model", "session",
    ]  # fmt: skip
    assert own["values"]["keep_recent"] == 7 and "cannot be reached" in own["warnings"][0]
    wrong = api.patch("/policy", json={"trigger_ratio": 1.5, "trigger": 1, "mode": "auto"})
    assert wrong.status_code == 422 and list(wrong.json()["problems"]) == ["trigger_ratio", "trigger"]
    assert api("GET", "/policy")["values"]["mode"] == "review"
    api("PUT", "/policy", {}, model="claude-*")
    assert api("GET", "/policy/layers")["count"] == 2


def test_a_plugins_file_replaces_the_strategy_and_keeps_the_mode(api, user):
    api("PUT", "/policy", {"mode": "review", "keep_recent": 9})
    yaml = "compaction:\n  thresholdRatio: 0.7\n  modelPolicies:\n    - {model: deepseek-v4, retainTokens: 900}\n"
    taken = api.post("/policy/import", content=yaml).json()
    assert taken["layer"] == {"mode": "review", "preset": "fold-context", "trigger_ratio": 0.7}
    assert policies.layer(user.pk, "deepseek-v4") == {"retain_tokens": 900}
    assert "triggerRatio" in api.post("/policy/import", content='{"triggerRatio": 7}').json()["detail"]
    assert {"name": "mode", "default": "auto"}.items() <= api("GET", "/policy/settings")[1].items()


def test_a_learned_limit_can_be_forgotten(api, user):
    policies.learn(user.pk, "api", "small", limit=9_000)
    [limit] = api("GET", "/policy/learned")["items"]
    assert [api.delete(f"/policy/learned/{limit['id']}").status_code for _ in range(2)] == [204, 404]


@pytest.mark.parametrize("one", [True, False])
def test_policies_are_simulated_side_by_side(api, worked, program, one):
    small = {"window": 12_000}
    ask = {"session": program.session if one else None, "policies": {"now": None, "small": small}}
    report = api.finish(api("POST", "/simulations", ask))
    now, folded = report["sessions"][0]["results"]
    assert report["labels"] == ["now", "small"] and len(now["prompts"]) == 9 * one
    assert now["revisions"] == 0 < folded["revisions"] and folded["peak_prompt"] < now["peak_prompt"]
    assert api.post("/simulations", json={"policies": {"bad": {"keep_recent": 0}}}).status_code == 422


def test_a_failed_job_can_be_retried(api, worked, program, user):
    job = api("POST", "/simulations", {"session": program.session, "policies": {"now": None}})
    api.finish(job)
    assert api.post(f"/jobs/{job['id']}/retry").status_code == 400
    Job.objects.filter(pk=job["id"]).update(state="failed")
    assert [each["id"] for each in api("GET", "/jobs", state="failed")["items"]] == [job["id"]]
    assert api.finish(api("POST", f"/jobs/{job['id']}/retry"))["labels"] == ["now"]
