"""Hidden rounds: a reply's calls to the context tools, which are answered out of the client's sight."""

from collections.abc import Collection, Sequence
from itertools import groupby

from sessions.engine.history.ledger import Rounds
from sessions.engine.history.messages import Block, Message, Parsed
from sessions.protocols.wire import Answer, Outgoing, Reply, Wire
from sessions.services.archive import store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.contents import NewMessage
from sessions.services.archive.state import SessionState
from sessions.services.proxy import replies
from sessions.services.proxy.replies import Recorded
from sessions.services.proxy.requests import Sent
from sessions.services.revisions.plans import IdleTimer
from sessions.services.tools import toolbox

MOST_WITHOUT_ARCHIVE = 2  # rounds, when no policy can be read; few, since every call then fails


class HiddenRounds:
    """The rounds of one reply."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.messages: list[Message] = []  # what the model has said and been told so far
        self.count = 0
        self.most = MOST_WITHOUT_ARCHIVE

    @property
    def exhausted(self) -> bool:
        return self.count > self.most

    @property
    def is_first(self) -> bool:
        """Whether the round that has begun is the reply's first."""
        return self.count == 1

    def resume(self, messages: Sequence[Message]) -> None:
        """Go on from the rounds that an interrupted try of the same request has had."""
        self.messages = list(messages)
        self.count = sum(said for said, _ in groupby(message.role == "assistant" for message in messages))

    def begin(self, reply: Reply, parsed: Sequence[Parsed], tools: Collection[str]) -> tuple[list[Block], bool]:
        """The reply's calls to our tools, and whether the model must be asked again once they are answered."""
        blocks = [block for message in parsed for block in message.blocks]
        answered = {block.call for block in blocks if block.kind == "result"} | reply.providers_calls
        calls = [block for block in blocks if block.kind == "call" and block.call not in answered]
        ours = [call for call in calls if call.tool in tools]
        again = bool(ours) and len(ours) == len(calls) and not reply.cut_short and not self.exhausted
        self.count += 1
        return ours, again

    def record(
        self, recorded: Recorded, reply: Reply, calls: Sequence[Block], visible: list[bytes] | None, now: float
    ) -> IdleTimer | None:
        """Answer a round's calls and store the results. `visible` is what the client was shown, once the reply ends."""
        sent = recorded.sent
        results = self._answer(sent, reply, recorded.messages, calls)
        shown = [NewMessage.of(self.wire.NAME, raw) for raw in visible or ()]
        with store.editing(sent.session_id) as state:
            stored = [state.add_message(each, now, recorded.messages) for each in results]
            toolbox.log_calls(state, sent.branch, recorded.messages, stored)
            self.messages += [*recorded.messages, *stored]
            if visible is None:
                return None
            branch = replies.branch_of(state, sent)
            self._link(state, branch, shown, now)
            return replies.plan_next(state, branch, sent, now)

    def _answer(self, sent: Sent, reply: Reply, made: Sequence[Message], calls: Sequence[Block]) -> list[NewMessage]:
        """The messages that hold the calls' results. The tools read the session, so it must not be locked."""
        refusal = toolbox.ENOUGH if self.exhausted else ""
        if reply.cut_short:
            refusal = toolbox.CUT_SHORT
        rounds = [*self.messages, *made]
        room = toolbox.room(sent.situation, self.messages, made) / max(1, len(calls))
        answers = [toolbox.answer(sent.session_id, sent.branch, call, rounds, refusal, room) for call in calls]
        return [NewMessage.of(self.wire.NAME, raw) for raw in self.wire.answer(answers)] if answers else []

    def unanswered(self, reply: Reply, calls: Sequence[Block]) -> list[Outgoing]:
        """The reply, followed by results which say that the archive cannot be reached."""
        errors = self.wire.answer([Answer(call.call, [Block("text", toolbox.UNAVAILABLE)], True) for call in calls])
        return [*(Outgoing("assistant", raw) for raw in reply.messages), *(Outgoing("tool", raw) for raw in errors)]

    def _link(self, state: SessionState, branch: BranchState, shown: Sequence[NewMessage], now: float) -> None:
        """Add what the client was shown to history, and a ledger entry that sends the rounds in its place."""
        said = [part for message in self.messages if message.role == "assistant" for part in message.parts]
        made_on = self.messages[0].made_on
        if messages := [state.add_message(each, now, (), numbered_as=said, made_on=made_on) for each in shown]:
            hidden = tuple(message.seq for message in self.messages)
            state.enter(branch, Rounds(tuple(message.slot for message in messages), hidden))
            state.extend(branch, messages)
