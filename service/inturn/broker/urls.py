"""Broker URLs: several at once, with safe defaults."""

import os
import re

from yarl import URL

from inturn.wire.errors import InvalidRequest

DEFAULT_URL = "amqp://guest:guest@localhost/"
# The broker gives up a silent worker after about three of these, and then its partitions can move.
HEARTBEAT_SECONDS = 5


def configured_url(url: str | None) -> str:
    return url or os.environ.get("INTURN_URL") or DEFAULT_URL


def parse_urls(text: str) -> list[URL]:
    # A comma separates only where a URL follows, since a password may hold one.
    return [_parse(part) for part in re.split(r"[,;\s]+(?=amqps?://)", text.strip(" \t\r\n,"))]


def place_of(url: URL) -> str:
    """Where a URL points, without its secrets."""
    return f"{url.host}:{url.port}"


def _parse(text: str) -> URL:
    hint = "Use amqp://user:password@host:5672/vhost, with special characters in the password percent-encoded."
    try:
        url = URL(text)
        url = url.with_port(url.explicit_port or (5671 if url.scheme == "amqps" else 5672))
    except ValueError:
        raise InvalidRequest(f"The broker URL cannot be read. {hint}", "url") from None
    if url.scheme not in ("amqp", "amqps") or not url.host:
        raise InvalidRequest(f"The broker URL is not an AMQP URL. {hint}", "url")
    # aiormq turns certificate checks off for any value but "0", including "false".
    unverified = url.query.get("no_verify_ssl", "").lower() in ("1", "true", "yes")
    return url.update_query(no_verify_ssl=int(unverified), heartbeat=url.query.get("heartbeat", HEARTBEAT_SECONDS))
