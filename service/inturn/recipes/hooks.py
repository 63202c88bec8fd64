"""Answering a call of a hook: verify it, ask its function what to do, do that, and only then reply."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextvars import copy_context
from functools import partial
from inspect import isawaitable, iscoroutinefunction

from inturn.app.app import App
from inturn.app.hooks import CallbackHook, FunctionHook, JobHook
from inturn.client import Client
from inturn.hooks.actions import Reply, Submit, actions_in
from inturn.hooks.request import Request
from inturn.hooks.verifiers import Verified, Verifier
from inturn.recipes.actions import write_actions
from inturn.recipes.field_hooks import action_for
from inturn.wire import tracing


async def answer(
    app: App,
    hook: FunctionHook | CallbackHook | JobHook,
    request: Request,
    verifier: Verifier | None,
    now: int,
    connect: Callable[[], Awaitable[Client]],
    threads: Executor | None = None,
) -> Reply:
    """Verifying and a plain function run in threads, so that neither holds up the API's other callers.

    Args:
        threads: For the function. The event loop's own are few, and it needs them to reach the broker.
    """
    verified = await asyncio.to_thread(verifier.verify, request, now) if verifier else Verified(request, request.id)
    if isinstance(verified, Reply):
        return verified
    request = verified.request
    request.id = verified.id
    function = hook.function if isinstance(hook, FunctionHook) else partial(action_for, app, hook)
    returned = (
        function(request) if iscoroutinefunction(function) else await _in_thread(threads, partial(function, request))
    )
    actions = actions_in(await returned if isawaitable(returned) else returned)
    replies = [action for action in actions if isinstance(action, Reply)]
    if len(replies) > 1:
        raise TypeError(f'The function of hook "{hook.name}" returned {len(replies)} replies. A call has one.')
    reply = verified.wrap_reply(replies[0] if replies else hook.reply)
    if len(actions) > len(replies):
        client = await connect()
        with tracing.sending("submit" if any(isinstance(it, Submit) for it in actions) else "deliver", app.name):
            now = client.clock()
            written = write_actions(app, hook.name, request, actions, now, client.properties(now))
            await client.transport.send([message for message, _ in written], [name for _, name in written])
    return reply


async def _in_thread(threads: Executor | None, call: Callable[[], object]) -> object:
    def guarded() -> object:
        try:
            return call()
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                raise
            # A future cannot carry StopIteration, and the likes of SystemExit would end the API.
            raise RuntimeError(f"The hook's function raised {type(error).__name__}.") from error

    return await asyncio.get_running_loop().run_in_executor(threads, copy_context().run, guarded)
