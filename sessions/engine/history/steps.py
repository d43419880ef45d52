"""Where the steps of a line start. A step is a reply, the results of its calls, and all else before the next reply."""

from collections.abc import Sequence

from msgspec import Struct

from sessions.engine.history.messages import Message

Step = list[Message]


class Steps(Struct, frozen=True):
    """Of the first `length` messages of a line. No call is parted from a result that the client brings."""

    length: int = 0
    starts: list[int] = []
    unanswered: dict[str, int] = {}  # the place of each such call

    def continued(self, line: Sequence[Message]) -> "Steps":
        """Of the same line, which may have grown."""
        starts = self.starts.copy()
        unanswered = self.unanswered.copy()
        for n, message in enumerate(line[self.length :], self.length):
            if message.role == "assistant" and (n == 0 or line[n - 1].role != "assistant"):
                starts.append(n)
            for part in message.parts:
                if part.kind == "call":
                    unanswered[part.call] = n
                elif part.kind == "result" and part.call in unanswered:
                    call = unanswered.pop(part.call)
                    # A provider's own tool may answer in the next reply, and so join every step to the next.
                    while starts and starts[-1] > call and message.role != "assistant":
                        starts.pop()
        return Steps(len(line), starts, unanswered)
