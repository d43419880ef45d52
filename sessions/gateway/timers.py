"""Timers for the folds that wait for a cache to expire."""

import asyncio
from concurrent.futures import Executor

from sessions.services.revisions import plans
from sessions.services.revisions.plans import IdleTimer


class IdleTimers:
    """Only hints: if one is lost, or its branch moves on in another process, a cheap moment is missed."""

    def __init__(self, threads: Executor) -> None:
        self.threads = threads
        self.timers: dict[tuple[int, int], asyncio.TimerHandle] = {}

    def set(self, idle_timer: IdleTimer) -> None:
        branch = idle_timer.session_id, idle_timer.branch

        def ring() -> None:
            del self.timers[branch]
            self.threads.submit(plans.when_idle, idle_timer)

        if earlier := self.timers.get(branch):
            earlier.cancel()
        self.timers[branch] = asyncio.get_running_loop().call_later(idle_timer.delay, ring)

    def cancel(self) -> None:
        for timer in self.timers.values():
            timer.cancel()
