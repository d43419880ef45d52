"""The proof that a new history takes the place of one conversation, which its client compacted, and of no other."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sessions.engine.history import ranges
from sessions.engine.history.branches import Incoming, Line, Tree
from sessions.engine.history.matches import Match, holds_exchange
from sessions.engine.history.messages import PROVIDERS_SUMMARY, Block, Message, last_reply

# Any other reply, such as a sub-agent's report, is passed between conversations that must stay apart.
ASKS_FOR_SUMMARY = re.compile(r"summar|compact|condens|checkpoint|snapshot|recap|hand-?off|总结|摘要", re.IGNORECASE)
SHORTEST = 12  # letters; two conversations can hold a shorter text by chance
QUOTED_CHARS = 80  # of a message; clients cut long ones short when they copy them into a request for a summary
QUOTED_MESSAGES = 200  # of a branch that are looked for in such a request, which bounds the time


def compacted(tree: Tree, request: Incoming, match: Match | None) -> Line | None:
    """The branch that the request's history is proven to take the place of. There are three proofs.

    It holds the summary that a model wrote of that branch; or it announces a summary and keeps the branch's latest
    exchange; or the client or the provider says that it is compacted, and the thread has had only one conversation.
    """
    branches = tree.candidates(request)
    if not request.thread or not branches:  # without an id, a compacted history is a new conversation
        return None
    tail_of = _keeps_tail_of(match)
    if branch := summarized(tree, request, match):
        # A client may have the summary made of all but the tail that it keeps.
        if tail_of and _is_rewind_of(branch, tail_of.number):
            return tail_of
        return branch
    new = list(_new_blocks(request, match))
    said = bool(new) and (request.compacted or _has_providers_summary(new))
    if tail_of and (said or _announces_summary(tree, new)):
        return tail_of
    conversations = [branch for branch in branches if branch.kind != "side"]
    if said and sum(_opens_conversation(tree, branch) for branch in conversations) <= 1:
        return next(iter(conversations), None)
    return None


def summarized(tree: Tree, request: Incoming, match: Match | None = None) -> Line | None:
    """The branch whose summary the request brings, unless a model wrote the same for another conversation."""
    found = _summarized_in(tree, tree.candidates(request), list(_new_blocks(request, match)))
    if found and set(found[1:]) <= set(tree.compacted_from(found[0])):
        return found[0]
    return None


def opens_with_summary(tree: Tree, branch: Line, length: int) -> bool:
    """Whether a stored branch's first request, of `length` messages, brought a summary of its parent."""
    opening = _blocks(tree, branch.history[branch.shared : length])
    earlier = [each for each in tree.recently_active(branch.thread) if each.number < branch.number]
    found = _summarized_in(tree, earlier, opening)
    of_parent = any(each.number == branch.parent or _is_rewind_of(each, branch.parent) for each in found)
    return of_parent or _has_providers_summary(opening)


def _is_rewind_of(branch: Line, parent: int | None) -> bool:
    return branch.kind == "rewind" and branch.parent == parent


def _keeps_tail_of(match: Match | None) -> Line | None:
    """The matched branch, if the request presents its latest exchange."""
    reply = match and last_reply(match.branch.history)
    if match and reply and holds_exchange(match, match.branch.history[reply.start].slot):
        return match.branch
    return None


def _new_blocks(request: Incoming, match: Match | None) -> Iterator[Block]:
    for n, identity in enumerate(request.identities):
        is_known = match and match.alignment[n] and match.edits.get(n) != "rewritten"
        if identity.role != "tool" and not is_known:
            yield from request.parsed(n).blocks


def _announces_summary(tree: Tree, blocks: list[Block]) -> bool:
    """Whether a known agent's wording for its summary is there. Anyone can write it, so alone it proves nothing."""
    texts = (block for block in blocks if block.kind == "text")
    return any(said.topic == "summary" for block in texts for said in tree.texts.utterances("user", block))


def _opens_conversation(tree: Tree, branch: Line) -> bool:
    """Whether the branch began with no reply of its thread's earlier branches, and is no compaction of one."""
    if branch.parent is None or tree.branches[branch.parent].thread != branch.thread:
        return True
    shared = ranges.unpack(branch.path)[: branch.shared]
    is_new = not any(tree.messages[slot].role == "assistant" for slot in shared)
    return is_new and branch.kind not in ("compaction", "retry")


def _summarized_in(tree: Tree, branches: Sequence[Line], opening: Sequence[Block]) -> list[Line]:
    """Those of the branches whose summary, as a model wrote it, is in a new history's `opening` blocks."""
    presented = _squeezed(block.text for block in opening if block.kind == "text")
    writers = [branch for branch in branches if (summary := _summary(tree, branch)) and summary in presented]
    if conversations := [branch for branch in writers if last_reply(_asked(branch))]:
        return conversations
    # Some clients copy the conversation into one message, and ask for the summary apart from it.
    copies = [block for branch in writers for block in _blocks(tree, _asked(branch))]
    others = [branch for branch in branches if branch not in writers and branch.kind != "side"]
    return _most_quoted(tree, others, [*copies, *opening]) if copies else []


def _has_providers_summary(opening: Iterable[Block]) -> bool:
    """Whether the blocks hold what a provider gives in return for a conversation that it has compacted."""
    return any(block.standing == PROVIDERS_SUMMARY for block in opening)


def _summary(tree: Tree, branch: Line) -> str:
    """The reply that ends the branch, if it was asked for a summary."""
    reply = last_reply(branch.history)
    if not reply or reply.stop < len(branch.history) or not branch.history[-1].made_on:
        return ""
    asked = _asked(branch)
    question = (block.text for block in _blocks(tree, asked[last_reply(asked).stop :]) if block.kind == "text")
    if not branch.route.compacting and not any(map(ASKS_FOR_SUMMARY.search, question)):
        return ""
    text = "".join(block.text for block in _blocks(tree, branch.history[reply.start :]) if block.kind == "text")
    summary = _squeezed([text.rpartition("<summary>")[2].partition("</summary>")[0]])  # Claude Code keeps only this
    return summary if len(summary) >= SHORTEST else ""


def _asked(branch: Line) -> list[Message]:
    """The history that its last reply answered."""
    return branch.history[: last_reply(branch.history).start]


def _most_quoted(tree: Tree, branches: Sequence[Line], blocks: Sequence[Block]) -> list[Line]:
    """Those of which the blocks quote the largest share, if that is more than half."""
    copy = _squeezed(block.text for block in blocks)
    shares = {}
    for branch in branches:
        if quoted := [beginning in copy for beginning in _beginnings(tree, branch)]:
            shares[branch] = sum(quoted) / len(quoted)
    most = max(shares.values(), default=0)
    return [branch for branch, share in shares.items() if share == most and share > 0.5]


def _beginnings(tree: Tree, branch: Line) -> Iterator[str]:
    """The beginnings of the words and tool results in the branch's latest messages."""
    messages = [message for message in branch.history[-QUOTED_MESSAGES:] if message.role != "system"]
    for block in _blocks(tree, messages):
        if block.kind in ("text", "result") and not block.injected:
            yield _squeezed([block.text[:QUOTED_CHARS]])


def _blocks(tree: Tree, messages: Sequence[Message]) -> list[Block]:
    return [block for blocks in tree.texts.read(messages) for block in blocks]


def _squeezed(texts: Iterable[str]) -> str:
    """Only the letters and digits, since clients change the spacing and signs of what they pass on."""
    return re.sub(r"\W+", "", "".join(texts))
