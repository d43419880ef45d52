"""A scripted agent that reads files, has them folded away, and goes back for them."""

from sessions.services.policy import policies
from sessions.services.revisions import reviews
from tests.standin import Call, Reply
from tests.work import session_of

FILES = [f"src/part{n}.py" for n in range(10, 26)]


def text_of(path, version=1):
    return "\n".join(f"value_{n} = load({path!r}, {n * version})" for n in range(60))


def read(path):
    return Call("read", {"path": path})


TOOLS = {
    "read": lambda arguments: text_of(**arguments),
    "bash": lambda arguments: text_of(arguments["command"]),
    "edit": lambda arguments: "Edited." if arguments["old"] in text_of(arguments["path"]) else "Error: text not found",
}


class Reader:
    def __init__(self, agent, provider, user):
        self.agent = agent
        self.provider = provider
        self.user = user
        by_hand = {"mode": "review", "short_session_steps": 10**6, "keep_recent": 2}
        policies.save(user.pk, policies.layer(user.pk) | by_hand)

    def do(self, *calls):
        """A turn with one call in each step."""
        self.provider.script(*(Reply(calls=[call]) for call in calls), "Done.")
        self.agent.say("Carry on.")

    def fold(self):
        """It applies with the next request."""
        self.do()
        self.do()
        reviews.approve(reviews.dry_run(session_of(self.user).pk, self.user), self.user)

    def explore_and_fold(self):
        self.do(*map(read, FILES))
        self.fold()
