import sys

from pydantic_ai import Agent


def read(topic: str) -> str:
    """Read a log."""
    return "".join(f"{topic} line {n}: all is well\n" for n in range(200))


print(Agent(sys.argv[1], tools=[read]).run_sync("Read the logs.").output)
