"""Open-loop load: each piece of work has its time, and is sent then however the earlier ones are doing."""

import asyncio
import time
from collections.abc import Awaitable, Callable

MAX_BATCH = 1_000
_TICK_SECONDS = 0.001


async def pace(
    count: int, rate: float, start: float, send: Callable[[range], Awaitable[object]], most_open: int = 100_000
) -> None:
    """Piece n is due at `start + n / rate`. Latency counts from then, so being held up here hides nothing.

    `most_open` only keeps a stalled broker from filling this process's memory.
    """
    sent = settled = 0

    async def send_batch(batch: range) -> None:
        nonlocal settled
        await send(batch)
        settled += len(batch)

    try:
        async with asyncio.TaskGroup() as sending:
            while sent < count:
                due = int((time.time() - start) * rate + 1)
                end = min(due, count, sent + MAX_BATCH, settled + most_open)
                if end > sent:
                    sending.create_task(send_batch(range(sent, end)))
                    sent = end
                await asyncio.sleep(max(start + sent / rate - time.time(), _TICK_SECONDS))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
