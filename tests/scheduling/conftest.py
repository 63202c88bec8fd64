import pytest


@pytest.fixture
def little_memory(monkeypatch):
    """All but a few queued jobs overflow, a few to a lot."""
    monkeypatch.setattr("inturn.machine.memory._MOST_QUEUED_BYTES", 4_000)
    monkeypatch.setattr("inturn.machine.paging.LOT_BYTES", 1_000)


@pytest.fixture(params=["in memory", "overflowed"])
def anywhere(request):
    if request.param == "overflowed":
        request.getfixturevalue("little_memory")
