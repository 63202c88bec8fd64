import pytest

from tests.support.signals import eventually


@pytest.fixture
def mailboxes(app, client):
    """`await mailboxes(n)` returns once all the partitions together hold that many."""

    async def reach(count):
        async def there():
            partitions = await client.partitions()
            return len(partitions) == app.partitions and sum(each.mailboxes for each in partitions) == count

        await eventually(there)

    return reach
