"""Naming the instructions that must outlive a fold."""

import re
from collections.abc import Sequence

from sessions.engine.messages import READ_PREFIX, Block, digest
from sessions.engine.speech import Utterance

RULE_FILE = re.compile(r"(?:AGENTS|CLAUDE|CLAUDE\.local|GEMINI|SKILL)\.md")
# The file as an argument of its own, or after a command that prints it. A search or a diff that names it is no read.
READS_RULES = re.compile(
    r'(?:"[\w-]*(?:[Pp]ath|[Ff]ile(?:name)?)": ?"[^"]*'
    rf"|\b(?:cat|sed|nl|head|tail|bat|type|Get-Content)\b[^|;&]*){RULE_FILE.pattern}"
)
SKILL_TOOLS = ("skill", "load_skill", "use_skill")
SHORT_CALL = 400  # a longer call that names a rule file writes it


def standing_name(block: Block, spoken: Sequence[Utterance]) -> str:
    """The name of the instruction in this block, or "". Of several blocks with one name, the newest is kept."""
    if given := [each.subject or each.text for each in spoken if each.topic == "instructions" and each.proven]:
        return _name("text:", *given)
    if block.kind != "call":
        return ""
    if block.tool.casefold() in SKILL_TOOLS:
        return _name("skill:", block.text)
    if len(block.text) < SHORT_CALL and RULE_FILE.search(block.text) and READS_RULES.search(block.text):
        return _name(READ_PREFIX, block.text)
    return ""


def _name(prefix: str, *texts: str) -> str:
    return prefix + digest(*texts).hex()[:12]
