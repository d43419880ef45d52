"""Recognising instructions that must outlive a fold, and text that a client adds in the user's name."""

import re

from sessions.engine.messages import Block, Role, digest

RULE_FILE = r"(?:AGENTS|CLAUDE|CLAUDE\.local|GEMINI|SKILL)\.md"
IN_USER_TEXT = re.compile(
    rf"^(?:Contents of \S{{0,300}}{RULE_FILE}|# AGENTS\.md instructions|Base directory for this skill:"
    r"|Instructions from: |<skill[ >]|<user_instructions>|<environment_context>"
    r"|The following (?:skills|deferred tools) are (?:now )?available)",
    re.MULTILINE,
)
IN_RESULT = re.compile(rf"<system-reminder>\s*(?:Contents of|Instructions from:) (\S{{0,300}}{RULE_FILE})")
# The file as an argument of its own, or after a command that prints it. A search or a diff that names it is no read.
READS_RULES = re.compile(
    r'(?:"[\w-]*(?:[Pp]ath|[Ff]ile(?:name)?)": ?"[^"]*'
    rf"|\b(?:cat|sed|nl|head|tail|bat|type|Get-Content)\b[^|;&]*){RULE_FILE}"
)
INJECTED = re.compile(
    r"\s*(?:<(system-reminder|environment_context|user_instructions|skill|local-command-(?:stdout|caveat)|task-notification"
    r"|subagent_notification)[ >].*</\1>\s*\Z|# AGENTS\.md instructions|Base directory for this skill:)",
    re.DOTALL,
)
REPORT = re.compile(r"\s*<(?:task-notification|subagent_notification)[ >]")  # a background agent has finished
READ_PREFIX = "read:"  # a guess from a call's arguments, so the planner keeps these within a budget
SHORT_CALL = 400  # a longer call that names a rule file writes it


def standing_name(role: Role, block: Block) -> str:
    """The name of the instruction in this block, or "". Of several blocks with one name, the newest is kept."""
    if block.standing:
        return block.standing
    if block.kind == "text" and role == "user" and IN_USER_TEXT.search(block.text):
        return "text:" + digest(block.text).hex()[:12]
    if block.kind == "result" and (found := IN_RESULT.search(block.text)):
        return "text:" + digest(found[1]).hex()[:12]
    if block.kind == "call" and block.tool.casefold() in ("skill", "load_skill", "use_skill"):
        return "skill:" + digest(block.text).hex()[:12]
    if block.kind == "call" and len(block.text) < SHORT_CALL and READS_RULES.search(block.text):
        return READ_PREFIX + digest(block.text).hex()[:12]
    return ""


def is_injected(role: Role, block: Block) -> bool:
    if block.kind != "text" or role != "user" or not (found := INJECTED.match(block.text)):
        return False
    # The user's words may stand between two reminders.
    return not found[1] or block.text.count(f"</{found[1]}>") == 1
