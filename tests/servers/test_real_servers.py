"""Long sessions through the gateway to real inference servers. foldctl is told their address and nothing else."""

import json
import re

import pytest

from sessions.services.archive import snapshots
from sessions.services.revisions import reviews
from sessions.services.transfer import verification
from sessions.services.upstreams import registry
from tests.servers import programs, puppet
from tests.servers.programs import WINDOW
from tests.standin import PROTOCOLS, Agent, Refused
from tests.standin.voices import Responses
from tests.work import events, revisions, session_of, settle

LINES = {
    "[[read]]": ["I will read", " the next log.", *puppet.call("run")],
    "[[stop]]": ["That part", " is done."],
    "[[search]]": ["I must look", " that up.", *puppet.call("context_search", query="password")],
    "[[4711]]": ["It is 4711.", *puppet.call("context_status", limit=1), *puppet.call("unlock")],
}
REPLY_ROOM = WINDOW // 10
pytestmark = pytest.mark.timeout(600)  # the first test installs the servers


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    programs.install()
    path = tmp_path_factory.mktemp("model") / "puppet.gguf"
    puppet.write(path, LINES)
    return path


@pytest.fixture(scope="module")
def lenient(model, tmp_path_factory):
    with programs.llama_server(tmp_path_factory.mktemp("lenient"), model, strict=False) as url:
        yield url


@pytest.fixture(scope="module")
def strict(model, tmp_path_factory):
    with programs.llama_server(tmp_path_factory.mktemp("strict"), model, strict=True) as url:
        yield url


@pytest.fixture(scope="module")
def ollama_log(tmp_path_factory):
    return tmp_path_factory.mktemp("ollama") / "server.log"


@pytest.fixture(scope="module")
def ollama(model, ollama_log):
    with programs.ollama(ollama_log.parent, model) as url:
        yield url


class LastEvent(Responses):
    """Reads a stream by its last event alone, since Ollama never ends a text that a call follows."""

    def gather(self, events):
        return events[-1]["response"] if events[-1]["type"] == "response.completed" else None


class Reader(Agent):
    """Its tool prints a log, and then the cue for the puppet's next reply."""

    def __init__(self, url, protocol, **options):
        super().__init__(url, protocol, model="puppet", tools=dict.fromkeys(("run", "unlock"), self._log), **options)
        self.cues = []
        self.logs = 0
        if protocol == "responses":
            self.voice = LastEvent()

    def _log(self, arguments):
        self.logs += 1
        lines = [f"log {self.logs}, line {n}: all is well here" for n in range(50)]
        if self.logs == 2:
            lines[25] = "the password is [[4711]]"
        return "\n".join([*lines, self.cues.pop(0) if self.cues else "[[stop]]"])

    def read(self, logs):
        self.cues = ["[[read]]"] * (logs - 1)
        return self.say("Read the logs. [[read]]")


def base_url(url, protocol):
    return url if protocol == "anthropic" else f"{url}/v1"


@pytest.fixture
def connect(request, gateway, user):
    def reader(name, protocol, **options):
        upstream = registry.register(user, base_url(request.getfixturevalue(name), protocol))
        return Reader(gateway(upstream), protocol, **options)

    return reader


def check(user):
    """One conversation that outgrew the window twice over, and of which the server refused nothing."""
    settle(user)
    session = session_of(user)
    assert session.branches.count() == 1
    assert session.unfolded > 2 * WINDOW
    assert len(revisions(user, state="applied", kind="fold")) >= 2
    assert set(session.requests.values_list("status", "estimated")) == {(200, False)}
    assert max(session.requests.values_list("prompt", flat=True)) <= WINDOW - REPLY_ROOM
    assert events(user, "error", "overflow", "fell-back", "passed-through") == []
    assert verification.verify(session).problems == []


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "plain"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ["lenient", "strict", "ollama"])
def test_a_session_outgrows_the_window_and_finds_what_was_folded(request, connect, user, name, protocol, stream):
    agent = connect(name, protocol, stream=stream)
    log = request.getfixturevalue("ollama_log")
    cuts = cuts_in(log)
    for _ in range(3):
        assert agent.read(7) == "That part is done."
    agent.add("Unlock it. [[search]]")
    _, calls = agent.step()
    assert [(name, arguments) for _, name, arguments in calls] == [("unlock", {})]  # only the search's result cues it
    assert "context_" not in without_declarations(agent.received)
    assert agent.work() == agent.read(2) == "That part is done."
    assert cuts_in(log) == cuts
    check(user)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_strict_template_takes_a_pinned_round_between_folded_messages(connect, user, protocol):
    agent = connect("strict", protocol)
    agent.read(3)
    session = session_of(user)
    history = snapshots.snapshot(session.pk).surface.history
    results = [part for message in history for part in message.parts if part.kind == "result"]
    reviews.pin(session.pk, user, results[2].item)
    for _ in range(3):
        agent.read(7)
    surface = snapshots.snapshot(session.pk).surface
    assert len([section for section in surface.ledger.sections if section.lasting]) > 1
    assert any(results[2] in surface.shown(piece) for piece in surface.pieces)
    check(user)


def without_declarations(received):
    """A body, or a stream's events, without the request's `tools`, which a response may repeat."""
    documents = re.findall(rb"(?m)^(?:data: )?(\{.*)", received)
    assert documents
    return str([json.loads(each, object_hook=lambda fields: fields | {"tools": None}) for each in documents])


def cuts_in(log):
    return log.read_text().count("truncating input") if log.exists() else 0


def test_without_foldctl_llama_server_refuses_such_a_session(lenient):
    with pytest.raises(Refused, match="exceeds the available context size"):
        Reader(f"{lenient}/v1", "chat").read(21)


def test_without_foldctl_ollama_cuts_such_a_session_and_says_nothing(ollama, ollama_log):
    cuts = cuts_in(ollama_log)
    assert Reader(f"{ollama}/v1", "chat").read(14) == "That part is done."
    assert cuts_in(ollama_log) > cuts


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_strict_template_refuses_two_user_messages_around_a_call(strict, protocol):
    agent = Reader(base_url(strict, protocol), protocol)
    agent.add("[[read]]")
    agent.step()
    with pytest.raises(Refused, match="must alternate"):
        agent.say("[[stop]]")
