"""Naming the instructions that must outlive a fold."""

import re
from collections.abc import Sequence

from sessions.engine.history.messages import EDIT_PREFIX, READ_PREFIX, SKILL_READ_PREFIX, Block, digest
from sessions.engine.history.speech import Utterance
from sessions.engine.index.actions import action_of

RULE_FILE = re.compile(
    r"(?:(?:AGENTS|CLAUDE|CLAUDE\.local|GEMINI|SKILL|copilot-instructions)\.md"
    r"|\.(?:agents|(?:claude|cursor|codex)/rules)/[\w.-]{1,80}\.mdc?)"
)
# The file as an argument of its own, or after a command that prints it. A search or a diff that names it is no read.
READS_RULES = re.compile(
    r'(?:"[\w-]*(?:[Pp]ath|[Ff]ile(?:name)?)": ?"[^"]*'
    rf"|\b(?:cat|sed|nl|head|tail|bat|type|Get-Content)\b[^|;&]*){RULE_FILE.pattern}"
)
IN_FOLDER = re.compile(rf"(?:[\w.-]{{1,100}}/(?=SKILL))?{RULE_FILE.pattern}$")  # every skill's file has the same name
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
    if ".md" not in block.text or not RULE_FILE.search(block.text):
        return ""
    if edited := [file for edit in action_of(block).edits if (file := IN_FOLDER.search(edit.path))]:
        return _name(EDIT_PREFIX, edited[0][0])
    if (
        len(block.text) < SHORT_CALL
        and (read := READS_RULES.search(block.text))
        and (file := IN_FOLDER.search(read[0]))
    ):
        prefix = SKILL_READ_PREFIX if file[0].endswith("SKILL.md") else READ_PREFIX
        return _name(_name(prefix, file[0]) + ":", block.text)
    return ""


def _name(prefix: str, *texts: str) -> str:
    return prefix + digest(*texts).hex()[:12]
