"""What the engine knows of the names that `sessions.agents` gives to standing instructions."""

import re

REPORT = re.compile(r"\s*<(?:task-notification|subagent_notification)[ >]")  # a background agent has finished
READ_PREFIX = "read:"  # a guess from a call's arguments, so the planner keeps these within a budget
