"""Shares out the databases in the file that the first argument names."""

import asyncio
import sys
from collections.abc import Awaitable, Callable

WORKERS = 8

with open(sys.argv[1]) as names:
    waiting = names.read().splitlines()[::-1]


async def on_every_database(work: Callable[[str], Awaitable[None]]) -> None:
    async def take_turns() -> None:
        while waiting:
            await work(waiting.pop())

    await asyncio.gather(*[take_turns() for _ in range(WORKERS)])
