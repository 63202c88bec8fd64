"""The little that inturn reads from RabbitMQ's management API. An account tagged `management` is enough."""

import re
import time
from email.utils import parsedate_to_datetime
from functools import cache
from ssl import SSLContext
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from inturn.wire.errors import InturnError

# Every worker imports this module, and most never use it.
if TYPE_CHECKING:
    import httpx

_TIMEOUT_SECONDS = 20
_QUEUE_COLUMNS = "name,arguments,policy,operator_policy,effective_policy_definition,members,online"


class ManagementError(InturnError):
    """The management API gave no answer. The message holds no secret."""


@cache
def _trust() -> SSLContext:
    # Loading the authorities blocks the event loop, so a worker should do it once.
    import httpx

    return httpx.create_ssl_context()


class Management:
    def __init__(self, url: str, vhost: str) -> None:
        self._base = url.rstrip("/").removesuffix("/api")
        self._vhost = quote(vhost, safe="")
        import httpx

        self._http = httpx.AsyncClient(timeout=_TIMEOUT_SECONDS, verify=_trust(), trust_env=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def queues(self, app: str) -> dict[str, dict[str, Any]]:
        # The broker filters by name only when it pages.
        query: dict[str, Any] = {
            "name": f"^{re.escape(app)}\\.",
            "use_regex": True,
            "disable_stats": True,
            "page_size": 500,
        }
        found: dict[str, dict[str, Any]] = {}
        page = pages = 1
        while page <= pages:
            answer = await self._json(f"queues/{self._vhost}", page=page, columns=_QUEUE_COLUMNS, **query)
            found |= {queue["name"]: queue for queue in answer["items"]}
            page, pages = page + 1, answer["page_count"]
        return found

    async def bindings(self, exchange: str) -> set[tuple[str, str]]:
        """The destination and key of each."""
        found = await self._json(f"exchanges/{self._vhost}/{exchange}/bindings/source", also=404)
        if not isinstance(found, list):
            return set()
        return {(binding["destination"], binding["routing_key"]) for binding in found}

    async def sources(self, queue: str) -> set[tuple[str, str]]:
        """The exchange and key of each of a queue's bindings, but for the one that every queue has."""
        found = await self._json(f"queues/{self._vhost}/{queue}/bindings")
        return {(binding["source"], binding["routing_key"]) for binding in found if binding["source"]}

    async def has_feature(self, name: str) -> bool:
        return any(flag["name"] == name and flag["state"] == "enabled" for flag in await self._json("feature-flags"))

    async def alarms(self) -> list[str]:
        alarms = (await self._json("health/checks/alarms", also=503)).get("alarms", [])
        return [f"{alarm['resource']} on {alarm['node']}" for alarm in alarms]

    async def clock(self) -> tuple[int, int]:
        """The broker's time in milliseconds, and by how much that may be off."""
        asked = time.monotonic()
        response = await self._get("whoami")
        try:
            told = parsedate_to_datetime(response.headers["date"])
        except (KeyError, ValueError):
            raise ManagementError("The management API does not tell the time.") from None
        # The header has whole seconds, and is renewed once a second.
        return int(told.timestamp() * 1000) + 1000, 1000 + int((time.monotonic() - asked) * 1000)

    async def _json(self, path: str, also: int = 200, **query: Any) -> Any:
        try:
            return (await self._get(path, also, **query)).json()
        except ValueError:
            raise ManagementError("What answers at INTURN_MANAGEMENT_URL is not the management API.") from None

    async def _get(self, path: str, also: int = 200, **query: Any) -> "httpx.Response":
        import httpx

        try:
            url = httpx.URL(f"{self._base}/api/{path}")
            # The login goes apart from the URL, which httpx logs.
            response = await self._http.get(
                url.copy_with(userinfo=b""), params=query, auth=(url.username, url.password)
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise ManagementError("INTURN_MANAGEMENT_URL is not like http://user:password@host:15672.") from None
        except httpx.HTTPError as error:
            raise ManagementError(f"The management API cannot be reached: {error or type(error).__name__}.") from None
        if response.status_code not in (200, also):
            raise ManagementError(f"The management API answered {response.status_code} {response.reason_phrase}.")
        return response
