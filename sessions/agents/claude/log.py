"""Claude Code: a tree of records, one content block a line."""

import re
from collections import defaultdict
from contextlib import suppress

from msgspec import Struct

from sessions.agents.base import blocks
from sessions.agents.base.blocks import LogStep
from sessions.agents.base.log import Log, LogCall, LogEntry, LogPlace, Pruning, end_of, made_id, seconds, tokens, word
from sessions.agents.base.source import Source
from sessions.agents.claude.teams import LEAD_NAMES, lead_of
from sessions.agents.claude.totals import RunningTotals
from sessions.protocols import usages
from sessions.protocols.jsonbytes import Json

TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}  # best first
NOT_SENT = (
    "hook_success", "hook_system_message", "hook_cancelled", "hook_non_blocking_error", "command_permissions",
    "prompt_snapshot",
)  # fmt: skip
# Records that hold neither usage nor anything that the model was sent, by type or by a system record's subtype.
BOOKKEEPING = re.compile(
    r"(?:agent|api-request|artifact|file-history)-.*|atis-latch|attribution-snapshot|bridge-session|content-replacement"
    r"|continued-in|fork-context-ref|frame-link|isolation-latch|last-prompt|memory-mode|mode|permission-mode|pr-link"
    r"|progress|queue-operation|relocated|tag|tools-used|worktree-state"
    r"|agents_killed|api_error|bridge_status|informational|memory_saved|scheduled_task_fire|stop_hook_summary"
    r"|turn_duration"
)


def claims(record: Json) -> bool:
    return "uuid" in record and "sessionId" in record and ("parentUuid" in record or "message" in record)


class Node(Struct, kw_only=True, gc=False):
    uuid: str
    parent: str | None  # None is a root; "" follows whatever its conversation said last
    helper: str | None  # a sub-agent's id; "" if the log names none
    at: float
    line: int
    kind: str = ""  # user, assistant, compaction, pruning, or nothing that the model saw
    content: list[Json] = []
    call: LogCall | None = None
    injected: bool = False
    pruned: list[str] = []
    request: str = ""  # the provider's id for the request of a reply
    kept: dict[str, list[str]] = {}  # the records that a compaction keeps, by the one that they then follow


class TitleRecord(Struct):
    kind: str
    text: str
    session: str
    leaf: str  # the last message of the conversation that a summary is about


class ClaudeReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.log = Log(format="claude-code", agent="claude")
        self.nodes: dict[str, Node] = {}
        self.titles: list[TitleRecord] = []
        self.sessions: dict[LogCall, str] = {}  # that each call's record names
        self.shapes: dict[str, Json] = {}  # a system prompt and tools, by their hash and by each request's id
        self.totals = RunningTotals()
        self.team = ""  # if this is the log of a teammate with a process of its own

    def ends_before(self, record: Json) -> bool:
        root = record.get("parentUuid", "") is None and not record.get("isSidechain")
        other = self.log.session not in ("", record.get("sessionId"))
        return root and other and record.get("subtype") != "compact_boundary"

    def take(self, record: Json, line: int) -> None:
        kind = word(record, "type")
        if "uuid" not in record and kind not in ("user", "assistant"):
            self._take_fact(kind, record)
            return
        helper = word(record, "agentId") if record.get("isSidechain") else None
        parent = None if record.get("parentUuid", "") is None else word(record, "parentUuid")
        self._note(record, parent, helper, line)
        # A resumed session starts with records of the one that it continues.
        self.log.session = word(record, "sessionId") or self.log.session
        self.log.project = self.log.project or word(record, "cwd")
        if helper is None and word(record, "agentName") not in LEAD_NAMES:
            self.team = word(record, "teamName")
        if kind == "progress" and (data := record.get("data") or {}).get("type") == "agent_progress":
            self._note(data["message"], "", word(data, "agentId") or word(record, "parentToolUseID"), line)

    def _take_fact(self, kind: str, record: Json) -> None:
        """A record that is no part of the tree."""
        if kind in TITLES:
            text = word(record, TITLES[kind])
            self.titles.append(TitleRecord(kind, text, word(record, "sessionId"), word(record, "leafUuid")))
        elif kind == "api-request-shape":
            shape = {name: record["shape"].get(name) or [] for name in ("system", "tools")}
            self.shapes[word(record, "shapeHash")] = shape
            self.log.fields = self.log.fields or shape
        elif kind == "api-request":
            with suppress(KeyError):
                self.shapes[word(record, "id")] = self.shapes[word(record, "shapeHash")]
        elif kind == "cost-state":
            self.totals.settle(record)
        elif not BOOKKEEPING.fullmatch(kind):
            self.log.unknown[kind] += 1

    def _note(self, record: Json, parent: str | None, helper: str | None, line: int) -> None:
        uuid = word(record, "uuid") or f"line {line}"
        at = seconds(record.get("timestamp"))
        node = Node(uuid=uuid, parent=parent, helper=helper, at=at, line=line)
        match record.get("type"), record.get("subtype"):
            case "user", _:
                node.kind = "user"
                node.content = _content(record["message"])
                node.injected = bool(record.get("isMeta") or record.get("isCompactSummary"))
            case "assistant", _:
                message = record["message"]
                if not record.get("isApiErrorMessage"):
                    node.kind = "assistant"
                    node.content = _content(message)
                    node.call = None if message.get("model") == "<synthetic>" else _call(record)
                    node.request = word(record, "requestId")
            case "attachment", _:
                _attach(node, record["attachment"], record.get("rendered"))
            case "system", "local_command":
                node.kind = "user"
                node.content = blocks.listed(record["content"])
                node.injected = True
            case "system", "compact_boundary":
                node.kind = "compaction"
                node.parent = word(record, "logicalParentUuid")
                facts = record.get("compactMetadata") or {}
                kept = facts.get("preservedMessages") or {}
                node.kept = {word(kept, "anchorUuid"): ["" + each for each in kept.get("uuids") or ()]}
                node.call = LogCall(id=made_id(uuid), aside=True)  # which has no usage, unless the totals give it
                self.totals.compactions[node.call] = tokens(facts, "preTokens")
            case "system", "away_summary":
                self.log.unbilled += 1
            case "system", "microcompact_boundary":
                node.kind = "pruning"
                node.pruned = ["" + call for call in record["microcompactMetadata"]["compactedToolIds"]]
            case kind, _ if isinstance(record.get("message"), dict):
                raise ValueError(f"a message in a record of the unknown type {kind!r}")
            case kind, subtype if not BOOKKEEPING.fullmatch(name := str(subtype or kind)):
                self.log.unknown[name] += 1
        if node.call and node.kind == "assistant":
            node.call.fields = self.shapes.get(word(record, "requestRef"))
            self.totals.calls[node.call.id] = node.call
            self.log.unbilled += sum(block.get("name") == "WebSearch" for block in node.content)
        if isinstance(outcome := record.get("toolUseResult"), dict) and outcome.keys() & {"agentId", "agent_id"}:
            self.totals.delegated = True
        if node.call and helper is None:
            self.sessions[node.call] = word(record, "sessionId")
        self.nodes.setdefault(uuid, node)

    def finish(self) -> Log:
        self._choose_title()
        self.log.unbilled += any(title.kind == "ai-title" for title in self.titles)
        for call, session in self.sessions.items():
            call.copied |= session not in ("", self.log.session)
        tree = RecordTree(self.log)
        waiting = defaultdict[str | None, list[Node]](list)  # a result can be written before its call
        for node in self.nodes.values():
            if node.parent in self.nodes and node.parent not in tree.places:
                waiting[node.parent].append(node)
                continue
            ready = [node]
            for each in ready:
                tree.place(each)
                ready += waiting.pop(each.uuid, ())
        for node in self.nodes.values():
            if node.uuid not in tree.places:  # its parents run in a circle
                tree.place(node)
        self._join_lead()
        return self.log

    def _join_lead(self) -> None:
        log = self.log
        began = min((node.at for node in self.nodes.values() if node.at), default=0)
        if self.team and (lead := lead_of(self.team, log.session, began, self.source)):
            log.thread = log.session
            log.session = log.parent_thread = lead

    def _choose_title(self) -> None:
        """Claude Code writes the summaries of earlier conversations into whichever log is open."""
        latest = {title.kind: title.text for title in self.titles if self._is_own(title)}
        self.log.title = next(filter(None, map(latest.get, TITLES)), "")
        self.log.other_titles = [title.text for title in self.titles]

    def _is_own(self, title: TitleRecord) -> bool:
        if title.leaf:
            return title.leaf in self.nodes
        return title.session in ("", self.log.session)


class RecordTree:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.places: dict[str, LogPlace] = {}
        self.last: dict[str | None, LogPlace] = {}  # by sub-agent
        self.replies: dict[str, tuple[LogStep, LogPlace]] = {}  # by response id, and by the id of each call in it
        self.lines: dict[str, Node] = {}  # the latest, by response id
        self.entries: dict[str, list[LogEntry]] = {}  # that each record began
        self.kept: dict[str, list[str]] = {}

    def place(self, node: Node) -> None:
        place = self._after(node)
        if node.kind == "compaction":
            if node.call and node.call.usage.prompt:
                place = self._add(place, LogEntry(None, node.at, node.line, node.call))
            else:
                self.log.unbilled += 1
            place = self.log.leave(place.branch, "compaction", [])
            self.kept = node.kept
        elif node.kind == "pruning":
            self.log.prunings.append(Pruning(place.branch, node.at, node.pruned))
        elif node.kind == "assistant":
            place = self._reply(node, place)
        elif node.kind == "user":
            place = self._said(node, place)
        if kept := [entry for uuid in self.kept.get(node.uuid, ()) for entry in self.entries.get(uuid, ())]:
            place = self._add(place, *kept)
        self.places[node.uuid] = place
        if node.kind or node.helper not in self.last:
            self.last[node.helper] = place

    def _after(self, node: Node) -> LogPlace:
        if node.parent is not None and (known := self.places.get(node.parent) or self.last.get(node.helper)):
            return known
        if node.helper is None:
            return self.log.start()
        return self.log.start(f"{self.log.session}/{node.helper or node.uuid}", self.log.session)

    def _reply(self, node: Node, place: LogPlace) -> LogPlace:
        name = node.call.id if node.call else node.uuid
        if name in self.replies and self._continues(node, place, name):
            step, first = self.replies[name]
            place = _later(first, place)
            if node.call and step.reply.call and node.call.usage.output > step.reply.call.usage.output:
                step.reply.call.usage = node.call.usage
        else:
            step = LogStep(node.call, node.at, node.line)
            place = self._add(place, step.reply, step.results)
            self.replies[name] = step, place
            self.entries[node.uuid] = [step.reply, step.results]
        self.lines[name] = node
        said = blocks.content_of(step.reply)
        for call in step.say([block for block in node.content if block not in said]):
            self.replies[call] = self.replies[name]
        return place

    def _continues(self, node: Node, place: LogPlace, name: str) -> bool:
        """Whether a line is more of the reply that has its id. Some relays give every reply the same."""
        step, first = self.replies[name]
        last = self.lines.get(name)
        if not (last and last.call and node.call) or node.parent == last.uuid:
            return True
        if node.request != last.request:
            return False
        went_on = any(not entry.injected for entry in place.branch.entries[first.length : place.length])
        if went_on and node.request in ("", name):  # the user can also cut in between two lines of one request
            return all(block in blocks.content_of(step.reply) for block in node.content)
        # Only a provider's own tools make the prompt grow within one reply, and they add passes.
        return bool(node.call.usage.passes) or len({node.call.usage.prompt, last.call.usage.prompt} - {0}) < 2

    def _said(self, node: Node, place: LogPlace) -> LogPlace:
        rest = []
        for block in node.content:
            if block["type"] == "tool_result" and (found := self.replies.get(block["tool_use_id"])):
                found[0].answer([block], node.at)
                place = _later(found[1], place)
            else:
                rest.append(block)
        if not rest:
            return place
        self.entries[node.uuid] = [blocks.user(rest, node.at, node.line, node.injected)]
        return self._add(place, *self.entries[node.uuid])

    def _add(self, place: LogPlace, *entries: LogEntry) -> LogPlace:
        """Parallel calls fork the tree too. A fork is a rewind only if it leaves a reply or the user's words behind."""
        if all(entry.injected for entry in place.branch.entries[place.length :]):
            place = end_of(place.branch)
        return self.log.add(place, *entries)


def _later(step: LogPlace, parent: LogPlace) -> LogPlace:
    return parent if parent.branch is step.branch and parent.length > step.length else step


def _content(message: Json) -> list[Json]:
    content = blocks.listed(message["content"])
    for block in content:
        if name := {"tool_use": "id", "tool_result": "tool_use_id"}.get("" + block["type"]):
            block[name] = "" + block[name]
    return content


def _call(record: Json) -> LogCall:
    message = record["message"]
    figures = message.get("usage") or {}
    return LogCall(
        id=word(message, "id") or made_id(record.get("requestId") or record.get("uuid") or record),
        model=word(message, "model"),
        usage=usages.anthropic(figures, tokens),
        copied=bool(record.get("forkedFrom")),
    )


def _attach(node: Node, attachment: Json, rendered: list[Json] | None) -> None:
    """Newer versions also record the attachment as it was `rendered` for the model."""
    if attachment["type"] == "queued_command":  # typed while the agent was working
        node.kind = "user"
        node.content = _content({"content": attachment["prompt"]})
        node.injected = attachment.get("commandMode", "prompt") != "prompt"
    elif rendered or (attachment["type"] not in NOT_SENT and attachment.get("itemCount") != 0):
        node.kind = "user"
        node.content = [block for each in rendered or () for block in _content(each)] or [blocks.reminder(attachment)]
        node.injected = True
