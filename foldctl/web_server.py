"""uvicorn, for the one server of a data folder. It ends when it is told to, or to make way for an upgrade."""

from importlib.metadata import distributions

import uvicorn

from foldctl import home

STOP_TICKS = 3  # uvicorn ticks ten times a second
UPGRADE_TICKS = 20


def installed_files() -> str | None:
    """Their hashes, which an installer writes last. None in the middle of an upgrade."""
    return next(filter(None, (each.read_text("RECORD") for each in distributions(name="foldctl"))), None)


class WebServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.started_with = installed_files()

    async def on_tick(self, counter: int) -> bool:
        if counter % STOP_TICKS == 0 and (home.is_stopped() or not home.has_server_pid()):
            return True  # with its data folder deleted, it would archive nothing, and no command could find it
        if counter % UPGRADE_TICKS == 0 and self._should_make_way():
            return True
        return await super().on_tick(counter)

    def _should_make_way(self) -> bool:
        """Only while idle: a server that is finishing a stream takes no other request."""
        if self.server_state.tasks or not home.is_supervised():
            return False
        return installed_files() not in (self.started_with, None)
