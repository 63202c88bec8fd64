pytest_plugins = [
    "tests.support.brokers",
    "tests.support.apps",
]
