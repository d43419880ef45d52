from agents import Agent, Runner, function_tool


@function_tool
def read(topic: str) -> str:
    """Read a log."""
    return "".join(f"{topic} line {n}: all is well\n" for n in range(200))


print(Runner.run_sync(Agent("Reader", tools=[read]), "Read the logs.", max_turns=50).final_output)
