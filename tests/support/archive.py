"""Waiting for records to reach the archive."""

import asyncio

from inturn import HistoryUnavailable
from tests.support.signals import eventually


async def archived(search, count):
    """What `search`, such as `client.history`, finds as soon as that is this many."""

    async def look():
        try:
            found = next(iter(dict(await search(limit=1000)).values()))
        # A worker does not wait for its writer, so jobs may end before the tables exist.
        except HistoryUnavailable:
            return None
        return found if len(found) >= count else await asyncio.sleep(0.1)

    return await eventually(look)
