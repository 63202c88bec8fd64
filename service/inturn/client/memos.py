"""Reading the memos in which schedules and campaigns keep their state."""

from collections.abc import AsyncIterator
from typing import Any

from inturn.client.base import ClientBase
from inturn.wire.control import Memos
from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_PAGE
from inturn.wire.schedules import CALENDAR, Calendar


async def read_calendar(client: ClientBase) -> Calendar:
    key = await client.status(CALENDAR)
    # A worker that has just started may have a manifest on its way in.
    if (last := key.queued[-1] if key.queued else key.running) and not key.paused:
        await client.job(CALENDAR, last.id).outcome(client.transport.timeout)
        key = await client.status(CALENDAR)
    return Calendar.model_validate(key.memo or {})


async def memos(
    client: ClientBase, prefix: str, after: str, limit: int | None, *, keys_only: bool = False
) -> AsyncIterator[tuple[str, Any]]:
    """Every key with this prefix and its memo, in order. `limit` is how many the caller expects to take."""
    if limit is not None and limit < 1:
        raise InvalidRequest('"limit" must be 1 or more.', "limit")
    query = Memos(prefix=prefix, after=after, limit=min(limit or MAX_PAGE, MAX_PAGE), keys_only=keys_only)
    while True:
        replies = await client.transport.ask_partitions(query.model_dump())
        # Past the last key of a partition that has more, the merged list would have gaps.
        end = min((max(reply["memos"]) for reply in replies if reply["more"]), default=None)
        found = {key: memo for reply in replies for key, memo in reply["memos"].items() if end is None or key <= end}
        for key in sorted(found):
            yield key, found[key]
        if end is None:
            return
        query.after = end
