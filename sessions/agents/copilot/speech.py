"""Copilot CLI's channels: what it wraps into the user's messages."""

from sessions.agents.base.channels import Channels, Wording, Wrapper, tagged

SKILL = Wording("", "notice", "instructions", names=r'<skill-context name="([^"\n]*)')
CHANNELS = Channels(
    wrappers=[
        tagged("current_datetime", "notice"),
        tagged("system_notification", "notice"),
        Wrapper(r'<skill-context name="', "</skill-context>", SKILL, quotes=True),
    ],
)
