"""Running a job's steps in turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from inturn.app.context import Context
from inturn.app.errors import Fail
from inturn.declarative.caller import decode, text_of
from inturn.declarative.templates import Template, Values, fill_tree
from inturn.wire.callbacks import CallbackTimeout, Ticket


@dataclass(frozen=True)
class Mailbox:
    source: str
    serial: Template | None
    timeout: Any


@dataclass(frozen=True)
class Action:
    """One step of the file: a sleep, a call, a wait for a callback, or a call and then that wait."""

    name: str | None
    always: bool
    sleep: Any = None
    call: Callable[[Values, Ticket | None], Awaitable[Any]] | None = None
    mailbox: Mailbox | None = None

    async def perform(self, ctx: Context, values: Values) -> None:
        if self.sleep is not None:
            await ctx.sleep(fill_tree(self.sleep, values))
        elif self.mailbox:
            values["steps"][self.name] = await self._call_and_wait(ctx, values, self.mailbox)
        elif self.call:
            values["steps"][self.name] = await self.call(values, None)

    async def _call_and_wait(self, ctx: Context, values: Values, mailbox: Mailbox) -> Any:
        serial = mailbox.serial.text(values) if mailbox.serial else None
        ticket = await ctx.expect(mailbox.source, serial=serial, timeout=mailbox.timeout)
        if self.call:
            await self.call(values, ticket)
        try:
            callback = await ticket
        except CallbackTimeout as error:
            raise Fail(f'Step "{self.name}" failed: {error}') from None
        return ctx.resources.environment.mask_answer(decode(text_of(callback.body, callback.content_type)))


async def perform(actions: Sequence[Action], ctx: Context, values: Values) -> None:
    """A step marked `always` is the `finally` of all the steps before it."""
    last = max((place for place, action in enumerate(actions) if action.always), default=-1)
    if last >= 0:
        try:
            await perform(actions[:last], ctx, values)
        finally:
            # A real `finally`, because that is how the runner knows a step that a cancel must leave alone.
            await actions[last].perform(ctx, values)
    for action in actions[last + 1 :]:
        await action.perform(ctx, values)
