"""The part of `Client` that lists the limits in use."""

from base64 import urlsafe_b64encode
from typing import Any

from inturn.client.base import ClientBase
from inturn.client.operations import read_cursor
from inturn.wire.control import ListLimits
from inturn.wire.fields import validated
from inturn.wire.permits import OWN_LIMIT
from inturn.wire.status import LISTED_JOBS, LimitPage, LimitStatus


class LimitsMixin(ClientBase):
    async def limits(self, name: str | None = None, *, limit: int = 100, after: str | None = None) -> LimitPage:
        """The limits that are held or waited for, one entry for each value, with their holders and waiters.

        Args:
            name: Only this limit, or only the `concurrency` and `rate` of this job.
        """
        query = validated(ListLimits, {"name": name, "limit": limit, "after": read_cursor(after)})
        replies = await self.transport.ask_partitions(query.model_dump())
        merged: dict[str, dict[str, Any]] = {}
        for part in (part for reply in replies for part in reply["limits"]):
            position = f"{OWN_LIMIT if part['own'] else ''}{part['name']} {part['value'] or ''}"
            whole = merged.setdefault(position, {})
            for field, value in part.items():
                is_sum = field in ("waiting", "waiters", "held", "holders", "attempts") and field in whole
                whole[field] = whole[field] + value if is_sum else value
            del whole["waiters"][LISTED_JOBS:]
        positions = sorted(merged)[:limit]
        has_more = len(merged) > limit or any(len(reply["limits"]) == limit for reply in replies)
        return LimitPage(
            limits=[LimitStatus.model_validate(merged[position]) for position in positions],
            next=urlsafe_b64encode(positions[-1].encode()).decode() if has_more else None,
        )
