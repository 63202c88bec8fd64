"""The part of `Client` that pauses keys and lists those that are stuck."""

from base64 import urlsafe_b64encode

from inturn.client.base import ClientBase
from inturn.client.errors import UnknownKey
from inturn.client.operations import read_cursor
from inturn.wire.control import ListStuck, Pause
from inturn.wire.envelope import checked_key
from inturn.wire.fields import validated
from inturn.wire.near_keys import looks_alike
from inturn.wire.status import KeyStatus, StuckKey, StuckPage


class KeysMixin(ClientBase):
    async def pause(self, key: str | int, *, new: bool = False, prefix: str = "") -> KeyStatus:
        """Let no further job of this key begin. One that has begun runs to its end.

        An unknown key is paused too, and the status says so. But if a known key differs from it only in case,
        spaces, punctuation or leading zeros, it raises UnknownKey and leaves both as they were.

        Args:
            new: The key is meant as it is, even if it has had no job yet.
            prefix: Compare it only with keys that start with this.
        """
        # The pause goes first, so that it takes effect also if no worker answers in time.
        reply = await self.transport.ask(key := checked_key(key), {"op": "pause"})
        status = KeyStatus.model_validate(reply)
        if status.known or new or not (near := await self.near_keys(key, prefix=prefix)):
            return status
        if looks_alike(key, near[0]) and not reply["was_paused"]:
            # Unlike the pause, this waits for the backlog, which may hold the key's first job.
            status = await self.status(key)
            if not (status.known or status.unread):
                await self.resume(key)
                raise UnknownKey(key, near)
        return status if status.known else status.model_copy(update={"near": near})

    async def resume(self, key: str | int, *, pause: str | None = None) -> KeyStatus:
        """Let the key's jobs begin again. If a failed job paused it, the jobs behind that one go ahead.

        Args:
            pause: The `pause` of the status that you read. Raises Refused if the key has another by now, or none.
        """
        request = validated(Pause, {"op": "resume", "pause": pause}).model_dump(exclude_none=True)
        return KeyStatus.model_validate(await self.transport.ask(checked_key(key), request))

    async def stuck_keys(self, *, limit: int = 100, after: str | None = None) -> StuckPage:
        """The keys that are paused, or held up by a job that fails, has diverged or waits, in order of key."""
        query = validated(ListStuck, {"limit": limit, "after": read_cursor(after)})
        replies = await self.transport.ask_partitions(query.model_dump())
        found = sorted((each for reply in replies for each in reply["keys"]), key=lambda each: each["key"])
        keys = [StuckKey.model_validate(each) for each in found[:limit]]
        has_more = sum(reply["left"] for reply in replies) > len(keys)
        cursor = urlsafe_b64encode(keys[-1].key.encode()).decode() if has_more else None
        return StuckPage(keys=keys, total=sum(reply["total"] for reply in replies), next=cursor)
