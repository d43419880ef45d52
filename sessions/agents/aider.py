"""Aider sends its examples, the repository's map and the files in the user's name, with nothing to mark them."""

import re

EXAMPLES = {
    "Change get_factorial() to use math.factorial",
    "Change the greeting to be more casual",
    "Refactor hello() into its own file.",
    "Replace is_prime with a call to sympy.",
}
OPENINGS = (
    "I switched to a new code base. Please don't consider the above files",
    "Here are summaries of some files present in my git repository.",
    "I am working with you on code in a git repository.",
    "Below here are summaries of other files! Do not propose changes to these",
    "Here are some READ ONLY files, provided for your reference.",
    "I have *added these files to the chat*",
    "These files have been *added these files to the chat*",
    "These are some files we have been discussing that we may want to edit",
    "I am not sharing any files",
    "I am not sharing the full contents of any files with you yet.",
    "Don't try and edit any existing code without asking me to add the files to the chat!",
    "I spoke to you previously about a number of things.\n",
)
# For some models, it appends its rules to the user's last message.
RULES = re.compile(
    r"\n\n\n?(?:# \*SEARCH/REPLACE block\* Rules:|# File editing rules:|# V4A Diff Format Rules:"
    r"|To suggest changes to a file you MUST return|You are diligent and tireless!"
    r"|Pay careful attention to the scope of the user's request\.|Reply in \w+\.\s*\Z)"
)


def typed(text: str) -> str:
    """What is left of a user's message without Aider's own words."""
    if text in EXAMPLES or text.startswith(OPENINGS):
        return ""
    return RULES.split(text, maxsplit=1)[0].rstrip()
