"""Whose summary a new history presents: the proof that a client compacted that conversation and no other."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sessions.engine.history.messages import PROVIDERS_SUMMARY, Block, Message, last_reply
from sessions.models import Branch
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState

# Any other reply, such as a sub-agent's report, is passed between conversations that must stay apart.
ASKS_FOR_SUMMARY = re.compile(r"summar|compact|condens|checkpoint|snapshot|recap|hand-?off|总结|摘要", re.IGNORECASE)
SHORTEST = 12  # letters; two conversations can hold a shorter text by chance
QUOTED_CHARS = 80  # of a message; clients cut long ones short when they copy them into a request for a summary
QUOTED_MESSAGES = 200  # of a branch that are looked for in such a request, which bounds the time


def summarized(state: SessionState, branches: Sequence[BranchState], opening: Sequence[Block]) -> list[BranchState]:
    """Those of the branches whose summary, as a model wrote it, is in a new history's `opening` blocks."""
    presented = _squeezed(block.text for block in opening if block.kind == "text")
    writers = [branch for branch in branches if (summary := _summary(state, branch)) and summary in presented]
    if conversations := [branch for branch in writers if last_reply(_asked(branch))]:
        return conversations
    # Some clients copy the conversation into one message, and ask for the summary apart from it.
    copies = [block for branch in writers for block in _blocks(state, _asked(branch))]
    others = [branch for branch in branches if branch not in writers and branch.kind != Branch.Kind.SIDE]
    return _most_quoted(state, others, [*copies, *opening]) if copies else []


def has_providers_summary(opening: Iterable[Block]) -> bool:
    """Whether the blocks hold what a provider gives in return for a conversation that it has compacted."""
    return any(block.standing == PROVIDERS_SUMMARY for block in opening)


def _summary(state: SessionState, branch: BranchState) -> str:
    """The reply that ends the branch, if it was asked for a summary."""
    reply = last_reply(branch.history)
    if not reply or reply.stop < branch.length or not branch.history[-1].made_on:
        return ""
    asked = _asked(branch)
    question = (block.text for block in _blocks(state, asked[last_reply(asked).stop :]) if block.kind == "text")
    if not branch.route.compacting and not any(map(ASKS_FOR_SUMMARY.search, question)):
        return ""
    text = "".join(block.text for block in _blocks(state, branch.history[reply.start :]) if block.kind == "text")
    summary = _squeezed([text.rpartition("<summary>")[2].partition("</summary>")[0]])  # Claude Code keeps only this
    return summary if len(summary) >= SHORTEST else ""


def _asked(branch: BranchState) -> list[Message]:
    """The history that its last reply answered."""
    return branch.history[: last_reply(branch.history).start]


def _most_quoted(state: SessionState, branches: Sequence[BranchState], blocks: Sequence[Block]) -> list[BranchState]:
    """Those of which the blocks quote the largest share, if that is more than half."""
    copy = _squeezed(block.text for block in blocks)
    shares = {}
    for branch in branches:
        if quoted := [beginning in copy for beginning in _beginnings(state, branch)]:
            shares[branch] = sum(quoted) / len(quoted)
    most = max(shares.values(), default=0)
    return [branch for branch, share in shares.items() if share == most and share > 0.5]


def _beginnings(state: SessionState, branch: BranchState) -> Iterator[str]:
    """Of the words and tool results in the branch's latest messages."""
    messages = [message for message in branch.history[-QUOTED_MESSAGES:] if message.role != "system"]
    for block in _blocks(state, messages):
        if block.kind in ("text", "result") and not block.injected:
            yield _squeezed([block.text[:QUOTED_CHARS]])


def _blocks(state: SessionState, messages: Sequence[Message]) -> list[Block]:
    return [block for blocks in state.archive.read(messages) for block in blocks]


def _squeezed(texts: Iterable[str]) -> str:
    """Only the letters and digits, since clients change the spacing and signs of what they pass on."""
    return re.sub(r"\W+", "", "".join(texts))
