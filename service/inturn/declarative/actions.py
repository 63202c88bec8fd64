"""Running a job's steps in turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from inturn.app.context import Context
from inturn.app.errors import Fail
from inturn.declarative.caller import Caller, decode, text_of
from inturn.declarative.checks import Checks, is_not_yet
from inturn.declarative.conditions import Condition
from inturn.declarative.templates import Template, Values, fill_tree
from inturn.wire.callbacks import CallbackTimeout, Ticket

# Among the values of a poll that is not the first. No placeholder can name it.
POLLING_SINCE = "polling since"


@dataclass(frozen=True)
class Mailbox:
    source: str
    serial: Template | None
    timeout: Any
    checks: Checks


@dataclass(frozen=True)
class Action:
    """One step of the file: a sleep, a call, a wait for a callback, or a call and then that wait."""

    name: str | None
    always: bool
    when: Condition | None
    sleep: Any = None
    call: Callable[[Values, Ticket | None], Awaitable[Any]] | None = None
    mailbox: Mailbox | None = None

    async def perform(self, ctx: Context, values: Values) -> None:
        if self.when and not self.when.holds(values):
            return
        if self.sleep is not None:
            await ctx.sleep(fill_tree(self.sleep, values))
        elif self.mailbox:
            values["steps"][self.name] = await self._call_and_wait(ctx, values, self.mailbox)
        elif self.call:
            result = await self.call(values, None)
            while is_not_yet(result):
                await ctx.sleep(result["wait"])
                result = await self.call({**values, POLLING_SINCE: result["since"]}, None)
            values["steps"][self.name] = result

    async def _call_and_wait(self, ctx: Context, values: Values, mailbox: Mailbox) -> Any:
        serial = mailbox.serial.text(values) if mailbox.serial else None
        ticket = await ctx.expect(mailbox.source, serial=serial, timeout=mailbox.timeout)
        if self.call:
            await self.call(values, ticket)
        try:
            callback = await ticket
        except CallbackTimeout as error:
            raise Fail(f'Step "{self.name}" failed: {error}') from None
        caller: Caller = ctx.resources
        text = text_of(callback.body, callback.content_type)
        answer = decode(text)
        mailbox.checks.raise_if_failed(
            {**values, "answer": answer},
            lambda cause: f'Step "{self.name}" failed: {caller.describe(cause, "Its callback came", text)}',
        )
        return caller.environment.mask_answer(answer)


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
