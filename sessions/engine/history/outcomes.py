"""Whether a call failed. Only one protocol has a flag for that; on the others, the client words it in the result."""

import re

from sessions.engine.history.messages import Block

HEADER_CHARS = 20_000  # Codex repeats the command there
END_CHARS = 200
# What a client writes before a command's output. It outranks whatever the command itself printed.
HEADER = re.compile(
    r"(?:Command: .*?\n)??(?:Chunk ID: \w+\n)?Wall time: [^\n]*\nProcess (?:exited with code (-?\d+)|running)"
    r"|Exit code:? (-?\d+)$"
    r"|<returncode>(-?\d+)</returncode>",
    re.DOTALL | re.MULTILINE,
)
OUTPUT_START = re.compile(r"\n(?:Output:|<output>)\n")
FOOTER = re.compile(
    r'"metadata": ?\{"exit_code": ?(-?\d+),[^{}]*\}\}\Z'
    r"|^\[exit code: (-?\d+)\]\s*\Z"
    r"|^(?:Exit code:?|(?:Process|Command) exited with code) (-?\d+)$",
    re.MULTILINE,
)
NOT_RUN = (
    "apply_patch verification failed",
    "collab spawn failed",
    "exec_command failed",
    "write_stdin failed",
    "execution error:",
    "failed in sandbox",
    "failed to parse function arguments",
    "unsupported call:",
)


def output(result: str) -> str:
    """Without the client's header, if it has one."""
    header = HEADER.match(result, 0, HEADER_CHARS)
    start = header and OUTPUT_START.search(result, header.end(), header.end() + END_CHARS)
    return result[start.end() :] if start else result


def failed(result: Block) -> bool:
    text = result.text
    if result.error or text.startswith(NOT_RUN):
        return True
    found = HEADER.match(text, 0, HEADER_CHARS) or FOOTER.search(text, max(0, len(text) - END_CHARS))
    return found is not None and any(code not in (None, "0") for code in found.groups())
