"""Codex's channels. It sends what the user types, in mid-turn or after a refusal too, as a message of its own."""

from sessions.agents.channels import (
    PLAN_MODE,
    Channels,
    Refusal,
    Wording,
    Wrapper,
    answers,
    json_object,
    mapping,
    questions,
    report,
    string,
    strings,
    tagged,
)
from sessions.engine.speech import Utterance
from sessions.protocols.jsonbytes import Json

# The user approves a plan with the next message, "Implement the plan." Each proposal replaces the one before.
PROPOSAL = Wrapper(
    r"<proposed_plan>\n",
    "\n</proposed_plan>",
    Wording(r"<proposed_plan>(?P<text>.*)</proposed_plan>", "agent", "plan", "proposed plan"),
)


def _answer(text: str, arguments: Json) -> list[Utterance]:
    given = mapping(json_object(text).get("answers"))
    return answers({name: strings(mapping(each).get("answers")) for name, each in given.items()}, arguments)


def _reports(*statuses: object) -> list[Utterance]:
    return [report(said) for status in statuses if (said := string(mapping(status).get("completed")))]


def _notification(text: str) -> list[Utterance]:
    content = text.removeprefix("<subagent_notification>").removesuffix("</subagent_notification>").strip()
    return _reports(json_object(content).get("status")) or [report(content)]


def _shell_command(text: str) -> list[Utterance]:
    command, _, result = text.partition("<command>")[2].partition("</command>\n<result>")
    output = result.rsplit("</result>", 1)[0]
    return [Utterance("user", f"!{command.strip()}", "command"), Utterance("tool", output.strip())]


def _waited(text: str, arguments: Json) -> list[Utterance]:
    return _reports(*mapping(json_object(text).get("status")).values())


CHANNELS = Channels(
    messages=[
        Wording(
            r"(?P<notice># (?:Files mentioned by the user|Context from my IDE setup):.*)"
            r"\n## My request(?: for Codex)?:\n(?P<text>.*)",
            "user",
        ),
        Wording(r"Another language model started to solve this problem", "notice", "summary"),
        Wording(r"You are performing a CONTEXT CHECKPOINT COMPACTION|</?image(?: name=[^\n]*)?>\Z", "notice"),
        Wording(r"Message Type: [A-Z_]+\nTask name: [^\n]*\nSender: [^\n]*\nPayload:\n(?P<text>.*)", "report"),
        Wording(r"# AGENTS\.md instructions(?!.*</INSTRUCTIONS>)", "notice", "instructions"),
    ],
    wrappers=[
        Wrapper(
            r"# AGENTS\.md instructions",
            "</INSTRUCTIONS>",
            Wording("", "notice", "instructions", names=r"# (AGENTS\.md instructions.*)"),
            quotes=True,
        ),
        Wrapper(
            r"<skill>\n<name>", "</skill>", Wording("", "notice", "instructions", names=r"<name>([^<\n]*)"), quotes=True
        ),
        Wrapper(
            r"<collaboration_mode>",
            "\n</collaboration_mode>",
            Wording(r"<collaboration_mode>(?P<text>.*)</collaboration_mode>", "notice", "mode", PLAN_MODE),
        ),
        Wrapper(r"<subagent_notification>", "\n</subagent_notification>", _notification),
        Wrapper(r"<user_shell_command>", "</user_shell_command>", _shell_command, quotes=True),
        Wrapper(r"<codex_internal_context[ >]", "</codex_internal_context>", Wording("", "notice")),
        tagged("user_instructions", "notice", "instructions"),
        tagged("environment_context", "notice", "instructions"),
        tagged("skills_instructions", "notice", "instructions"),
        tagged("permissions instructions", "notice", "mode", "permissions"),
        tagged("turn_aborted", "notice", "interruption"),
        tagged("user_action", "report"),  # the findings of `/review`
    ],
    refusals=[Refusal(Wording(r"(?:exec command |patch )?rejected by user\Z", "notice", "refusal"))],
    calls={"request_user_input": questions},
    results={
        "request_user_input": _answer,
        "wait_agent": _waited,
        "close_agent": lambda text, _: _reports(json_object(text).get("previous_status")),
    },
)
