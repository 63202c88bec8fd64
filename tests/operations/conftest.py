import asyncio
import io
import sys

import pytest

from inturn import cli
from inturn.broker import Dialer
from inturn.broker.admin import BrokerAdmin


@pytest.fixture(autouse=True)
def _no_management_url(monkeypatch):
    monkeypatch.delenv("INTURN_MANAGEMENT_URL", raising=False)


@pytest.fixture
async def admin(broker):
    link = await Dialer(broker.url, "inturn tests")()
    yield BrokerAdmin(link, timeout=60)
    await link.close()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def inturn(broker, app_name, capsys, monkeypatch):
    """Runs a command against the app, and gives its exit code, output and remarks. `typed` gives it a terminal."""

    async def run(*words, typed=None):
        monkeypatch.setattr(sys, "stdin", io.StringIO() if typed is None else Terminal(typed))
        capsys.readouterr()
        code = await asyncio.to_thread(cli.run, [*words, "--app", app_name, "--url", broker.url])
        return code, *capsys.readouterr()

    return run
