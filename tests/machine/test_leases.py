import pytest

from inturn.wire.internal import Renew
from tests.machine.driver import Driver


@pytest.mark.parametrize("renewing", [False, True])
def test_silence_adds_up_across_owners_and_a_renewal_ends_it(renewing):
    driver = Driver()
    driver.receive("k", {"job": "plain", "id": "1"})
    driver.start(1)
    fence = driver.commit().launches[0].fence

    for _ in range(4):
        driver.take_over(driver.replayed())
        driver.pass_time(0)
        driver.pass_time(9_000)
        if renewing:
            driver.machine.handle_internal("", Renew("worker", [("k", fence, None)]), driver.now)
        driver.commit()
    for message in driver.in_flight:
        driver.deliver(message)

    assert driver.state.lanes.active["k"].fence == (fence if renewing else 0)
