"""The HTTP API: a stateless ASGI app over the client."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inturn.http.api import create_api

__all__ = ["create_api"]


def __getattr__(name: str) -> Any:
    # Lazily, so that a worker which only serves its probes does not load the API.
    if name == "create_api":
        from inturn.http.api import create_api

        return create_api
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
