"""Fixtures for tests that want a real broker.

pytest loads this in every project that has inturn installed, so it stands apart from that package
and imports it only when a fixture is used.
"""

from collections.abc import Iterator
from secrets import token_hex
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from inturn.dev.broker import EmbeddedBroker


@pytest.fixture(scope="session")
def inturn_broker() -> Iterator["EmbeddedBroker"]:
    """A RabbitMQ node on loopback, for the whole test session."""
    from inturn.dev.broker import EmbeddedBroker

    with EmbeddedBroker() as broker:
        yield broker


@pytest.fixture
def inturn_url(inturn_broker: "EmbeddedBroker", monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """The URL of an empty virtual host on that node, also set as INTURN_URL. It is deleted after the test."""
    import httpx

    host = f"test-{token_hex(6)}"
    with httpx.Client(base_url=inturn_broker.management_url, timeout=60, trust_env=False) as management:
        # Whoever creates a virtual host is given all rights to it.
        management.put(f"/api/vhosts/{host}").raise_for_status()
        monkeypatch.setenv("INTURN_URL", inturn_broker.url + host)
        yield inturn_broker.url + host
        management.delete(f"/api/vhosts/{host}").raise_for_status()
