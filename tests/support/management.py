"""A thin client of RabbitMQ's management API, on the default virtual host."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx


def path(*segments):
    """`path("queues", "/", name)` is the API path, with each segment escaped."""
    return "/".join(quote(segment, safe="") for segment in segments)


class Management:
    def __init__(self, url):
        # No connection is ever idle: the broker, or another thread's request, would close it just as httpx picks it.
        once = {"Connection": "close"}
        self.http = httpx.Client(base_url=f"{url.rstrip('/')}/api/", timeout=60, trust_env=False, headers=once)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()

    def request(self, method, target, body=None, **params):
        response = self.http.request(method, target, json=body, params=params)
        if response.is_error:
            raise httpx.HTTPStatusError(
                f"{method} {target}: {response.status_code} {response.text}",
                request=response.request,
                response=response,
            )
        return response.json() if response.content else None

    def get(self, target, **params):
        return self.request("GET", target, **params)

    def put(self, target, body):
        return self.request("PUT", target, body)

    def post(self, target, body):
        return self.request("POST", target, body)

    def delete(self, target):
        """Delete something, if it is still there."""
        try:
            self.request("DELETE", target)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 404:
                raise

    def queue(self, name):
        """A queue's details. Its message counts lag by up to five seconds."""
        return self.get(path("queues", "/", name))

    def queues(self, prefix=""):
        return self._list("queues", prefix)

    def exchanges(self, prefix=""):
        return self._list("exchanges", prefix)

    def publish(self, exchange, routing_key, payload, **properties):
        """Publish text as the UI's form does, and say whether it was routed."""
        message = {
            "routing_key": routing_key,
            "payload": payload,
            "payload_encoding": "string",
            "properties": properties,
        }
        return self.post(path("exchanges", "/", exchange or "amq.default", "publish"), message)["routed"]

    def take(self, queue, count=1):
        """Remove and return up to `count` messages."""
        request = {"count": count, "ackmode": "ack_requeue_false", "encoding": "auto"}
        return self.post(path("queues", "/", queue, "get"), request)

    def delete_prefixed(self, prefix):
        """Delete the queues, exchanges and policies whose names start with `prefix`."""
        # An exclusive queue can't be deleted from outside, and goes with its connection.
        doomed = [("queues", queue) for queue in self.queues(prefix) if not queue["exclusive"]]
        doomed += [("exchanges", exchange) for exchange in self.exchanges(prefix)]
        doomed += [("policies", p) for p in self.get(path("policies", "/")) if p["name"].startswith(prefix)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.delete, [path(kind, "/", item["name"]) for kind, item in doomed]))

    def _list(self, kind, prefix):
        # The broker filters by name only when it pages.
        query = {"name": f"^{re.escape(prefix)}", "use_regex": True, "page_size": 500, "disable_stats": True}
        first = self.get(path(kind, "/"), page=1, **query)
        rest = [self.get(path(kind, "/"), page=page, **query) for page in range(2, first["page_count"] + 1)]
        return [item for page in [first, *rest] for item in page["items"]]
