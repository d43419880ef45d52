"""What a request says about the program that sent it."""

from msgspec import Struct


class Client(Struct, frozen=True):
    agent: str = ""  # claude, codex, opencode, pi, dsh, or the first word of the user agent
    session: str = ""  # the agent's own id, which its log files carry too
    thread: str = ""  # one conversation within it
    parent: str = ""  # the thread that started this one, for a sub-agent
    compacting: bool = False  # the client is asking the model for its own summary
    compacted: bool = False  # it says that this history takes the place of the one that it sent before
    auxiliary: bool = False  # for a title, a suggested prompt or the like: neither question nor reply joins the history
    window: int | None = None  # the model's, where the request says what the client takes it to be
    full: bool = False  # it is compacting unasked, because of the prompt's size
    subscription: str = ""  # whose, if the request is made on a subscription login
