from inturn.wire.internal import Finish, Report
from tests.machine.driver import Driver


def test_values_that_have_expired_leave_the_partition():
    driver = Driver()
    driver.receive("k", {"job": "plain", "id": "j"})
    driver.start(1)
    values = {"short": ('{"value":1}', driver.now + 5_000), "long": ('{"value":2}', None)}
    report = Report(driver.commit().launches[0].fence, 1, values=values, finish=Finish("succeeded"))
    driver.machine.handle_internal("k", report, driver.now)
    driver.commit()
    driver.take_over(driver.replayed())
    assert driver.machine.next_tick() == driver.now + 5_000
    driver.pass_time(5_000)
    driver.commit()
    assert list(driver.replayed().values.by_key["k"]) == ["long"]
