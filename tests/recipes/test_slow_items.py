import asyncio
from collections import Counter

import pytest

from inturn import App, Page
from inturn.testing import TestApp


@pytest.mark.parametrize("at_most_once", [False, True])
@pytest.mark.parametrize("crash", [False, True])
def test_slow_items_that_fill_a_batchs_lanes_do_not_hold_up_its_other_items(at_most_once, crash):
    app, sent = App("slow", partitions=1), Counter()

    async def numbers(cursor, size, firing) -> Page[int]:
        return Page(list(range(100)), next=None)

    # Eight batches at a time with one lane each, so a slow item is all that its batch can do.
    @app.campaign(source=numbers, concurrency=8, timeout="2m", at_most_once=at_most_once)
    async def remind(number: int):
        if number % 25 == 0:
            await asyncio.sleep(60)
        sent[number] += 1

    with TestApp(app) as test:
        campaign = test.client.campaign("remind")
        test.wait(campaign.run())
        test.advance("30s")
        assert len(sent) == 96
        if crash:
            test.crash()
        status = test.wait(campaign.wait())

    skipped = 4 if at_most_once and crash else 0
    assert (status.sent, status.skipped, set(sent.values())) == (100 - skipped, skipped, {1})
