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
    "<tool_use_error>",
    "apply_patch verification failed",
    "Could not find the exact text in ",
    "Could not find oldString in the file",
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


def exit_code(result: str) -> str:
    """As the client reports it, or ""."""
    found = HEADER.match(result, 0, HEADER_CHARS) or FOOTER.search(result, max(0, len(result) - END_CHARS))
    return "".join(found.groups("")) if found else ""


def failed(result: Block) -> bool:
    return result.error or result.text.startswith(NOT_RUN) or exit_code(result.text) not in ("", "0")
