"""Timers for the folds that wait for a cache to expire."""

import asyncio
from concurrent.futures import Executor

from sessions.services.revising import planning
from sessions.services.revising.planning import Wake


class Alarms:
    """Only hints: if one is lost, or its branch moves on in another process, a cheap moment is missed."""

    def __init__(self, threads: Executor) -> None:
        self.threads = threads
        self.timers: dict[tuple[int, int], asyncio.TimerHandle] = {}

    def set(self, wake: Wake) -> None:
        branch = wake.session_id, wake.branch

        def ring() -> None:
            del self.timers[branch]
            self.threads.submit(planning.when_idle, wake)

        if earlier := self.timers.get(branch):
            earlier.cancel()
        self.timers[branch] = asyncio.get_running_loop().call_later(wake.delay, ring)

    def cancel(self) -> None:
        for timer in self.timers.values():
            timer.cancel()
