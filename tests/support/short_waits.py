"""For a test that waits out a short time limit of the client's."""

import pytest

from inturn.client.requests import OpenRequest
from tests.support.signals import eventually


@pytest.fixture
def short_waits(app, monkeypatch):
    """No request times out before the broker has confirmed it, nor one to all workers or partitions before a reply.

    On a slow machine the client would otherwise blame the broker, or take a late answer for none.
    """
    ends_within, to_all = OpenRequest.ends_within, (app.names.workers, app.names.partitions)

    async def ends_once_heard(request, seconds):
        await ends_within(request, seconds)
        await eventually(
            lambda: request.done.done() or (request.replies if request._exchange in to_all else request.confirmed)
        )
        return request.done.done()

    monkeypatch.setattr(OpenRequest, "ends_within", ends_once_heard)
