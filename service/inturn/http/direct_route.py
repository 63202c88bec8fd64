"""Takes POST /v1/jobs straight to its function. FastAPI's way there costs more than submitting the job does."""

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from inturn.http.auth import below_root
from inturn.http.problems import problem_for
from inturn.wire.errors import InturnError


class DirectRoute:
    def __init__(self, app: ASGIApp, route: Route) -> None:
        self._app = app
        self._route = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST" or below_root(scope) != self._route.path:
            return await self._app(scope, receive, send)
        scope["route"], request = self._route, Request(scope, receive)
        try:
            response = await self._route.endpoint(request)
        except (InturnError, ClientDisconnect) as error:
            response = await problem_for(request, error)
        await response(scope, receive, send)
