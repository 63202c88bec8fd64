"""A new worker's message to the calendar."""

import asyncio
from collections.abc import Callable

from inturn.app.app import App
from inturn.broker import Publisher, Session
from inturn.partition.outbox import address
from inturn.recipes import calendar
from inturn.wire.errors import InturnError
from inturn.wire.submission import new_id

# One queue with no leader must not keep a worker from the other partitions.
_ANNOUNCE_SECONDS = 5.0


async def announce_schedules(app: App, session: Session, clock: Callable[[], int]) -> Callable[[], None]:
    """Tell the calendar what this worker's code schedules.

    If that is slow it goes on in the background, until the function that this returns is called.
    """
    publisher = Publisher(session)
    outcome: asyncio.Future[InturnError | None] = asyncio.get_running_loop().create_future()

    def settled(error: InturnError | None) -> None:
        publisher.close()
        outcome.set_result(error)

    announcement = calendar.announcement(calendar.manifest_of(app), new_id())
    publisher.send(address(announcement, app.names, app.partitions, 0), settled)
    try:
        await asyncio.wait([outcome], timeout=_ANNOUNCE_SECONDS)
    except asyncio.CancelledError:
        publisher.close()
        raise
    if outcome.done() and (error := outcome.result()):
        raise error
    return publisher.close
