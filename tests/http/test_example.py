from tests.support.processes import Process


def test_the_vendor_example_gets_both_of_its_callbacks(broker, app_name):
    with Process("-m", "examples.vendor_callback", env={"INTURN_URL": broker.url, "SHOP_APP": app_name}) as example:
        assert example.wait(150) == 0, example.output
    assert "GET /users/17 -> {'name': 'Ada', 'plan': 'gold'}" in example.output
    assert "credit_report -> {'score': 742}" in example.output
