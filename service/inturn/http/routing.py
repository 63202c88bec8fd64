"""The routes under /v1: each checks the token's rights, records an operator's action, and hides what it must."""

from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from functools import wraps
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from inturn.http.access import app_of
from inturn.http.audit import record_action
from inturn.http.auth import TOKEN, below_root
from inturn.http.payloads import as_shown
from inturn.http.problems import HttpError, problem_for
from inturn.http.rights import check_route
from inturn.http.tokens import Token
from inturn.wire.actors import acting_as

_request: ContextVar[Request] = ContextVar("inturn_request")


class GuardedRoute(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        # Some versions of FastAPI build a route anew when its router is included.
        super().__init__(path, endpoint if hasattr(endpoint, "__wrapped__") else _hiding(endpoint), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            status, previous, actor = 500, _request.set(request), acting_as.set(None)
            try:
                check_route(request, self.name)
                if token := request.scope.get(TOKEN):
                    acting_as.set(token.name or "INTURN_TOKEN")
                response = await handle(request)
                status = response.status_code
                return response
            except Exception as error:
                status = (await problem_for(request, error)).status_code
                raise
            finally:
                _request.reset(previous)
                acting_as.reset(actor)
                if request.method != "GET" and self.name != "deliver_callback":
                    record_action(request, self.name, status)

        return guarded


async def refuse_unguarded(request: Request) -> None:
    """Every route depends on it, so that a router which forgets `GuardedRoute` serves nobody."""
    if below_root(request.scope).startswith("/v1/") and _request.get(None) is None:
        raise HttpError(500, "This route checks no rights. Its router needs route_class=GuardedRoute.")


def _hiding(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(endpoint)
    async def hiding(**parameters: Any) -> Any:
        answer, request = await endpoint(**parameters), _request.get()
        if isinstance(answer, Response):
            return answer
        token: Token = request.scope[TOKEN]
        # A signal or a cancel is answered with the job's status, which must be no way to read it.
        return as_shown(answer, token if "read" in token.rights else _without_payloads(token), app_of(request))

    return hiding


def _without_payloads(token: Token) -> Token:
    return token.model_copy(update={"rights": tuple(right for right in token.rights if right != "payloads")})
