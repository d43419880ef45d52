import sys

from langchain.agents import create_agent


def read(topic: str) -> str:
    """Read a log."""
    return "".join(f"{topic} line {n}: all is well\n" for n in range(200))


print(create_agent(sys.argv[1], [read]).invoke({"messages": ["Read the logs."]})["messages"][-1].text)
