"""What dead letters and a campaign's firing make of values that travel with their types."""

from decimal import Decimal

import pytest
from pydantic import SecretStr

from inturn import App, Fail, Page
from inturn.testing import TestApp
from tests.values.samples import OPEN, SECRET, picture


def test_a_dead_letter_hides_a_secret_that_its_retry_still_gets():
    app, seen = App("shop", partitions=1), []

    @app.job
    async def use(token: SecretStr, user: str) -> None:
        seen.append(token.get_secret_value())
        raise Fail("no")

    with TestApp(app) as test:
        test.submit(use, key="k", id="1", args={"token": SecretStr(SECRET), "user": "ann"}).outcome()
        (letter,) = test.dead_letters
        test.retry("k", "1").outcome()
    assert SECRET not in repr(letter)
    assert "ann" in letter.body
    assert seen == [SECRET, SECRET]


@pytest.mark.parametrize("item", [SecretStr(SECRET), Decimal("1.10")])
def test_a_runs_arguments_reach_the_source_the_handler_and_the_retry_of_an_item(item):
    app, seen, args = App("shop", partitions=1), [], {"values": [value for _, value in OPEN]}

    async def source(cursor, size, firing):
        seen.append((item, firing.args))
        return Page([item])

    @app.campaign(source=source)
    async def remind(item, firing) -> None:
        seen.append((item, firing.args))
        raise Fail("no")

    with TestApp(app) as test:
        assert list(test.run_campaign("remind", args).args) == ["values"]
        (letter,) = test.dead_letters
        test.retry(letter.key, letter.id).outcome()
    assert SECRET not in repr(letter)
    assert picture(seen) == picture([(item, args)] * 3)
