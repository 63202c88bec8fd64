"""A step's limits are never ignored."""

from inturn import App, Page
from inturn.testing import TestApp


def test_a_step_with_limits_is_refused_where_they_cannot_apply():
    app, sent = App("school", partitions=1), []

    @app.step(limits=[app.limit("provider", rate="1/m")])
    async def send():
        sent.append(1)

    @app.step
    async def wrapper():
        await send()

    @app.job
    async def nested():
        await wrapper()

    @app.campaign(source=lambda cursor, size, firing: Page([1, 2]))
    async def remind(user: int):
        await send()

    with TestApp(app) as test:
        errors = [test.submit(nested, key="k").outcome().error, test.run_campaign("remind").error]
    assert all('Step "send" has limits=, which cannot apply' in error for error in errors)
    assert not sent
