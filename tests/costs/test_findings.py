"""Each finding, planted, and priced by hand."""

import pytest
from pytest import approx

from tests.costs.scripts import HOUR_WRITE, MODEL, READ, WRITE, Billed, listing, part, report, size, tool, words
from tests.logs.samples import result
from tests.rereads import Reader
from tests.standin import Call, Reply
from tests.work import session_of, turn

JIRA = [tool(f"mcp__jira__action_{n}", 1_000) for n in range(4)]
GITHUB = [tool("mcp__github__search", 1_000)]


@pytest.fixture
def equipped(make_agent, policy):
    """An agent that declares these tools, in a project."""
    policy(mode="off")

    def make(*tools, project="/projects/shop"):
        system = f"Working directory: {project}\nIt is Monday.\n{words(3_000)}"
        agent = make_agent(model=MODEL, system=system, fields={"tools": [tool("run"), *tools]})
        agent.tools |= {each["name"]: lambda arguments: "Found." for each in tools}
        return agent

    return make


def only(user, **scope):
    [finding] = report(user, **scope).findings
    return finding


def test_a_clean_session_raises_nothing(equipped, provider, user, load):
    agent = equipped(*GITHUB)
    provider.script(Reply(calls=[Call("mcp__github__search")]), "Found it.")
    agent.say("Find the issue.")
    turn(agent, provider, steps=4)
    log = Billed()
    log.say()
    for n in range(8):
        log.call("Read", listing(200, f"file{n}"), file_path=f"/projects/shop/{n}.py")
        log.call("Bash", listing(200, f"other{n}"), command=f"cat other{n}.py")
        log.call("Bash", words(100), command="npm test")
        log.clock += 240
    log.call("Read", listing(201, "file0"), file_path="/projects/shop/0.py")  # it has changed
    log.answer()
    load(log.records)
    found = report(user)
    assert found.sessions == 2 and found.findings == []
    assert part(found, "rebuilds") is None and part(found, "rereads") is None


def test_an_unused_server(equipped, provider, user, client):
    agent = equipped(*JIRA, *GITHUB)
    provider.script(Reply(calls=[Call("mcp__github__search")]), "Found it.")
    agent.say("Find the issue.")
    turn(agent, provider, steps=3)
    tokens = sum(provider._tokens(piece) for piece in provider.last.of("tool") if "jira" in piece.name)
    finding = only(user)
    assert (finding.kind, finding.subject, finding.count) == ("unused_server", "jira", 6)
    assert finding.dollars == approx(tokens * (WRITE + 5 * READ), rel=0.02)  # by the provider's own count
    assert finding.advice.startswith("Remove it")
    [evidence] = finding.evidence
    assert evidence.tokens == approx(tokens, rel=0.02)
    assert client.get(evidence.path).status_code == 200


def test_a_server_is_unused_only_in_the_projects_that_never_call_it(equipped, provider, user):
    turn(equipped(*JIRA), provider)
    provider.script(Reply(calls=[Call("mcp__jira__action_0")]), "Found it.")
    equipped(*JIRA).say("Find the ticket.")
    assert report(user).findings == []
    provider.cached.clear()
    turn(equipped(*JIRA, project="/projects/blog"), provider)
    finding = only(user)
    assert (finding.sessions, finding.count) == (1, 4)
    assert finding.advice.startswith("Only other projects")


def test_a_filter_does_not_make_a_server_unused(equipped, provider, user):
    turn(equipped(*JIRA), provider)
    idle = session_of(user)
    caller = equipped(*JIRA)
    caller.model = "claude-opus-4-6"
    provider.script(Reply(calls=[Call("mcp__jira__action_0")]), "Found it.")
    caller.say("Find the ticket.")
    assert report(user, model=MODEL).findings == report(user, session=idle.pk).findings == []


def test_calls_without_a_price_are_no_part_of_a_priced_finding(equipped, provider, user):
    turn(equipped(*JIRA), provider)
    local = equipped(*JIRA)
    local.model = "qwen3:8b"
    turn(local, provider)
    assert (only(user).sessions, only(user).count) == (1, 4)


def add_a_tool(agent):
    agent.fields["tools"] = [tool("run", 30), tool("lint")]


def change_the_day(agent):
    agent.system = agent.system.replace("Monday", "Tuesday")


def switch_models(agent):
    agent.model = "claude-opus-4-6"  # at the same prices


@pytest.mark.parametrize(
    ("change", "subject", "note"),
    [
        (add_a_tool, "tools", "Added `lint` · Removed `format` · Changed `run`"),
        (change_the_day, "system", "`It is Monday.` became `It is Tuesday.`"),
        (switch_models, "model", "`claude-opus-4-5` became `claude-opus-4-6`"),
    ],
)
def test_a_miss_that_the_client_caused_says_what_changed(equipped, provider, user, change, subject, note):
    agent = equipped(tool("format"))
    turn(agent, provider)
    held = provider.last.tokens
    removable = provider._tokens(provider.last.of("tool")[1])
    change(agent)
    agent.say("Go on.")
    held -= 0 if "format" in provider.last.tools else removable
    assert provider.last.usage.read == 0
    missed = session_of(user).requests.latest("pk")
    turn(agent, provider)
    finding = only(user)
    assert (finding.kind, finding.subject, finding.count) == ("client_change", subject, 1)
    assert finding.dollars == approx(held * (WRITE - READ), rel=0.01)
    assert [(each.request, each.note) for each in finding.evidence] == [(missed.pk, note)]
    assert finding.facts.startswith("The cache missed once, ")


@pytest.mark.parametrize(("change", "subject"), [(switch_models, "model"), (add_a_tool, "tools")])
def test_a_miss_is_the_clients_although_a_fold_came_with_its_change(equipped, provider, user, change, subject):
    agent = equipped()
    reader = Reader(agent, provider, user)
    turn(agent, provider, steps=4)
    reader.fold()
    change(agent)
    agent.say("Go on.")
    missed = session_of(user).requests.latest("pk")
    assert (missed.revised, missed.miss) == (True, "client")
    assert (only(user).kind, only(user).subject) == ("client_change", subject)
    assert part(report(user), "rebuilds", "revision") is None


def test_a_miss_after_the_client_pruned_a_result_links_to_that_message(equipped, provider, user, client):
    agent = equipped()
    turn(agent, provider, steps=4, topic="pruned")
    held = provider.last.tokens
    gone = provider._tokens(provider.last.of("result")[0])
    agent.prune(agent.calls[0][0])
    agent.say("Go on.")
    finding = only(user)
    assert (finding.kind, finding.subject) == ("client_change", "history")
    assert finding.dollars == approx((held - gone - provider.last.usage.read) * (WRITE - READ), rel=0.02)
    assert "pruned0 line 1:" in client.get(finding.evidence[0].path, follow=True).text


def test_a_command_whose_output_dominates(user, load, client):
    log = Billed()
    log.say()
    for line in ("npm test", "cd web && npm test -- --all", "CI=1 npm test 2>&1"):
        log.call("Bash", words(6_000 if "web" in line else 5_000), command=line)
    log.call("Bash", words(100), command="git status")
    log.answer()
    load(log.records)
    finding = only(user)
    assert (finding.kind, finding.subject, finding.count, finding.tokens) == ("long_output", "npm test", 3, 16_000)
    assert finding.dollars == approx(16_000 * WRITE + (5_000 * 3 + 6_000 * 2 + 5_000 * 1) * READ)
    assert finding.evidence[0].note == "`cd web && npm test -- --all`"
    assert finding.evidence[0].message == 4
    assert client.get(finding.evidence[0].path, follow=True).status_code == 200


@pytest.mark.parametrize(("line", "advised"), [("grep -rn load src", True), ("grep -rn load src | head -80", False)])
def test_a_command_that_already_limits_its_output_gets_no_advice_to(user, load, line, advised):
    log = Billed()
    log.say()
    for _ in range(3):
        log.call("Bash", words(5_000), command=line)
    log.answer()
    load(log.records)
    assert bool(only(user).advice) == advised


def test_a_file_that_is_read_again_and_again_while_the_prompt_holds_it(user, load):
    log = Billed()
    log.say()
    for _ in range(3):
        log.call("Read", listing(300), file_path="/projects/shop/src/prices.py")
    log.answer()
    log.compact(words(500))
    log.prompt = log.head + 500
    log.cached = log.head
    log.call("Read", listing(300), file_path="/projects/shop/src/prices.py")  # needed again
    log.answer()
    load(log.records)
    tokens = size(result("", listing(300)))
    finding = only(user)
    assert (finding.kind, finding.count) == ("rereads", 2)
    assert finding.dollars == approx(tokens * (WRITE + READ) + tokens * WRITE)
    assert [each.note for each in finding.evidence] == ["`src/prices.py`"] * 2
    assert part(report(user), "results", "Read").dollars == approx(tokens * (WRITE + 2 * READ) + tokens * WRITE)


def test_a_page_that_left_the_prompt_is_no_reread_although_another_page_shares_its_lines(user, load):
    first, second = ("\n".join(f"{page}_{n} = lookup(\n  'a line',\n)" for n in range(100)) for page in "ab")
    log = Billed()
    log.say()
    log.call("Read", first, file_path="/projects/shop/prices.py")
    log.compact(words(500))
    log.prompt = log.head + 500
    log.cached = log.head
    log.call("Read", second, file_path="/projects/shop/prices.py", offset=301)
    log.call("Read", first, file_path="/projects/shop/prices.py")
    log.answer()
    load(log.records)
    assert part(report(user), "rereads") is None


def test_a_page_in_the_prompt_is_reread_although_a_pruned_page_shares_its_lines(user, load):
    first, second = ("\n".join(f"{page}_{n} = lookup(\n  'a line',\n)" for n in range(100)) for page in "ab")
    log = Billed()
    log.say()
    log.call("Read", first, file_path="/projects/shop/prices.py")
    log.call("Read", second, file_path="/projects/shop/prices.py", offset=301)
    pruned = log.last_call
    log.answer()
    log.add("system", subtype="microcompact_boundary", microcompactMetadata={"compactedToolIds": [pruned]})
    log.prompt -= size(result("", second))
    log.cached = log.head
    log.say()
    log.call("Read", first, file_path="/projects/shop/prices.py")
    log.answer()
    load(log.records)
    assert part(report(user), "rereads").tokens == size(result("", first))


def test_pauses_that_just_outlast_the_cache_and_whether_an_hour_would_pay(user, load):
    log = Billed(head=60_000)
    log.chat()
    for minutes in (6, 12):
        log.miss(minutes)
        log.chat()
    load(log.records)
    finding = only(user)
    rebuilt = 60_100 + 60_250
    assert (finding.kind, finding.count, finding.tokens) == ("pauses", 2, rebuilt)
    assert finding.dollars == approx(rebuilt * (WRITE - READ))
    assert [round(each.pause / 60) for each in finding.evidence] == [12, 6]
    # An hour costs $3.75 more for each million tokens written: 60,400 here, and 150,100 in the other session.
    assert (
        finding.advice == "Claude Code: set `ENABLE_PROMPT_CACHING_1H=1`. A one-hour cache would have saved $0.47, net."
    )

    busy = Billed(head=150_000)
    busy.chat()
    load(busy.records, name="busy.jsonl")
    assert only(user).advice.splitlines() == [
        "Claude Code: a one-hour cache would have cost $0.10 more than it saved.",
        "Compact before you step away, and run slow commands in the background.",
    ]
    user.agent_sessions.filter(key=busy.session).update(agent="pi")
    assert "saved $0.47" in only(user).advice


def test_a_large_prompt_resumed_after_a_break(user, load):
    for head in (100_000, 10_000):
        log = Billed(head=head, hour=True)
        log.chat()
        log.miss(minutes=600)
        log.chat()
        load(log.records, name=f"{head}.jsonl")
    finding = only(user)
    assert (finding.kind, finding.sessions) == ("breaks", 1)
    assert finding.dollars == approx(100_100 * (HOUR_WRITE - READ))
    assert part(report(user), "rebuilds", "break").dollars == approx(110_200 * (HOUR_WRITE - READ))


def test_a_log_does_not_say_who_caused_a_miss_without_a_pause(user, load):
    log = Billed()
    log.chat()
    for _ in range(3):
        log.miss()
        log.chat()
    load(log.records)
    finding = only(user)
    assert finding.kind == "unexplained"
    assert finding.dollars == approx((10_100 + 10_250 + 10_400) * (WRITE - READ))
