"""A test's calls of hooks, and its messages to subscribed exchanges."""

from collections.abc import Mapping
from typing import Any

from inturn.app.app import App
from inturn.client import Client
from inturn.hooks import Reply, Request
from inturn.hooks.payloads import Content
from inturn.recipes.hooks import answer
from inturn.wire.envelope import JSON, Message, Properties
from inturn.wire.errors import did_you_mean
from inturn.wire.values.numbers import write_json

Body = bytes | str | Mapping[str, Any] | list[Any]


def request_of(body: Body, headers: Mapping[str, str] | None, **parts: Any) -> Request:
    content = _content(body)
    usual = {"content-type": content.content_type} if content.content_type else {}
    return Request(content.body, headers={**usual, **(headers or {})}, **parts)


async def call_hook(app: App, client: Client, name: str, request: Request, verify: bool) -> Reply:
    if name not in app.hooks:
        raise ValueError(f'App "{app.name}" has no hook "{name}".{did_you_mean(name, app.hooks)}')

    async def connect() -> Client:
        return client

    hook = app.hooks[name]
    if hook.verify and not verify:
        event, request = request.id, request.signed()
        request.id = event
    return await answer(app, hook, request, hook.verify if verify else None, client.clock(), connect)


def message_of(
    app: App, exchange: str, routing_key: str, body: Body, headers: Mapping[str, Any], message_id: str | None
) -> Message:
    subscribed = {each.exchange for each in app.subscriptions.values()}
    if exchange not in subscribed:
        raise ValueError(f'App "{app.name}" has no subscription to "{exchange}".{did_you_mean(exchange, subscribed)}')
    content = _content(body)
    properties = Properties(content.content_type, message_id=message_id, headers=headers)
    return Message(exchange, routing_key, content.body, properties)


def _content(body: Body) -> Content:
    if isinstance(body, bytes | str):
        return Content(body.encode() if isinstance(body, str) else body, None)
    return Content(write_json(body), JSON)
