import sys

import anthropic


@anthropic.beta_tool
def read(topic: str) -> str:
    """Read a log."""
    return "".join(f"{topic} line {n}: all is well\n" for n in range(200))


runner = anthropic.Anthropic().beta.messages.tool_runner(
    model="claude-sonnet-4-6",
    max_tokens=1_000,
    tools=[read],
    messages=[{"role": "user", "content": "Read the logs."}],
    **{"thread": False} if "whole" in sys.argv else {},
)
print(runner.until_done().content[-1].text)
