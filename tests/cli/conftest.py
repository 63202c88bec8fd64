import secrets
import textwrap

import pytest

from inturn.dev.broker.process import Port
from tests.support.commands import isolate, run_beside


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture
def inturn(monkeypatch, broker, app):
    """Runs a command against the test's app."""
    monkeypatch.setenv("INTURN_URL", broker.url)
    monkeypatch.setenv("INTURN_APP", app.name)
    return run_beside


@pytest.fixture
def module(monkeypatch, tmp_path):
    """Writes a module into the current folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(source):
        name = f"jobs_{secrets.token_hex(4)}"
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        return name

    return write


@pytest.fixture
def closed_port():
    """A port of ours that nothing listens on."""
    port = Port()
    yield port.number
    port.release()
